"""Which impressions a command takes, and the options that say so."""

import math
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from widerank.errors import InputError, quoted

_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhd])")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Period:
    """In seconds."""

    window: float
    since: float
    until: float | None
    """Feedback is complete up to then. None means up to the last that the logs hold."""

    @classmethod
    def of(cls, window: str, since: str | None, until: str | None) -> Self:
        first = _moment(since, "--since") if since else -math.inf
        last = _moment(until, "--until") if until else None
        return cls(_seconds(window, "--window"), first, last)


def _seconds(text: str, option: str) -> float:
    if not (match := _DURATION.fullmatch(text.strip())):
        raise InputError(f"{option} is {quoted(text)}; give a duration such as 90s, 30m, 2h or 1d")
    return float(match[1]) * _UNITS[match[2]]


def _moment(text: str, option: str) -> float:
    """In Unix seconds. A time without a zone is UTC, and a duration means so long ago."""
    if text.strip() == "now":
        return time.time()
    if _DURATION.fullmatch(text.strip()):
        return time.time() - _seconds(text, option)
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InputError(
            f"{option} is {quoted(text)}; give a time such as 2025-01-31T14:00, 7d for ago, or now"
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
