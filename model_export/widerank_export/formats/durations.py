"""Durations and moments as options give them: `90s`, `7d`, `2025-01-31T14:00`."""

import re
import time
from datetime import UTC, datetime

from widerank.errors import InputError, quoted

DAY = 86_400

_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhd])")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": DAY}


def is_duration(text: str) -> bool:
    return bool(_DURATION.fullmatch(text.strip()))


def duration(text: str, option: str) -> float:
    """In seconds."""
    if not (match := _DURATION.fullmatch(text.strip())):
        raise InputError(f"{option} is {quoted(text)}; give a duration such as 90s, 30m, 2h or 1d")
    return float(match[1]) * _UNITS[match[2]]


def moment(text: str, option: str, end: float | None = None) -> float:
    """In Unix seconds. A time without a zone is UTC. A duration counts back from `end`, or now."""
    if text.strip() == "now":
        return time.time()
    if is_duration(text):
        return (time.time() if end is None else end) - duration(text, option)
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"{option} is {quoted(text)}; give a time such as 2025-01-31T14:00, 7d for ago, or now"
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
