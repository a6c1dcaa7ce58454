"""A signal's floats in words, for explanations. This undoes `values`, to within its rounding."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from widerank.signals.definition import LAG, WEEKDAY, Definition
from widerank.signals.values import MINUTE, PERIODS, VOLUME_SCALE


def duration(seconds: float) -> str:
    units = [(unit, name) for unit, name in ((86_400, "d"), (3600, "h")) if seconds >= unit]
    unit, name = units[0] if units else (MINUTE, "min")
    return f"{seconds / unit:.3g} {name}"


def describe(definition: Definition, name: str, row: Sequence[float], head: int) -> str:
    """A counter is given for one head, at its shortest and longest half-lives."""
    if name == LAG:
        return f"last feedback {_ago(definition, row[0])}"
    if name in PERIODS:
        seconds = math.atan2(row[0], row[1]) / math.tau % 1 * PERIODS[name]
        moment = datetime.fromtimestamp(seconds, UTC)
        return f"{moment:%A}" if name == WEEKDAY else f"about {moment:%H:%M} UTC"
    if not any(row):
        return "(nothing known)"
    scales, parts = len(definition.half_lives), []
    for scale in sorted({0, scales - 1}):
        shown, rate = math.expm1(row[scale] / VOLUME_SCALE), row[scales * (1 + head) + scale]
        counted = (
            f"{shown:,.0f} impressions at {math.exp(rate):.2f} times the usual odds"
            if definition.counts_shown
            else f"{math.expm1(rate):,.0f} positives"
        )
        parts.append(f"{counted} (half-life {duration(definition.half_lives[scale])})")
    first, last = _ago(definition, row[-1]), _ago(definition, 2 - row[-2])
    return "; ".join([*parts, f"first seen {first}, last {last}"])


def _ago(definition: Definition, value: float) -> str:
    seconds = math.expm1(value / 2 * math.log1p(definition.horizon / MINUTE)) * MINUTE
    if seconds < MINUTE:
        return "just now"
    return f"{duration(seconds)} ago" + " or earlier" * (value >= 2)
