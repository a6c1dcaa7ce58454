"""A date, which the model sees as its age at the time of the request.

The date stays in its side's table, so items are cached as usual. Only the age is computed for each
request, into an input of its own.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import DATES, FLOATS, Array
from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, MISSING, Codes, Feature, Side
from widerank.features.values import NUMBER, BadValueError, Value, token
from widerank.features.vocabulary import Vocabulary

UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_ISO_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_NONZERO = re.compile("[1-9]")
_LONGEST = 2**31 - 1
_YEAR = 31_557_600
_RANGE = (-1968 * _YEAR, 8029 * _YEAR)  # Of years that have four digits.


class DateCodec(Codec):
    """Two columns, of which at most one is set: the date in minutes since 1970, and an age.

    The second is for a feature with a `unit`, such as `age_days`, where a number is the age itself.
    It holds the bits of that number as a float32.
    """

    encoding = DATES
    is_string = True
    can_be_crossed = False
    size = FIRST_KNOWN

    @classmethod
    def parse(cls, feature: Feature, value: object) -> tuple[float, float]:
        """The date in Unix seconds, and the age in the feature's unit. NaN is missing."""
        text = token(value) or ""
        if feature.unit and NUMBER.fullmatch(text.lower()):
            return math.nan, float(text)
        if not _NONZERO.search(text):  # Such as `N/A` or `0000-00-00`.
            return math.nan, math.nan
        try:
            return _seconds(text), math.nan
        except (ValueError, OverflowError):
            raise BadValueError(
                f"expected a date such as 2025-01-31T14:05:00Z, or Unix time, not {quoted(value)}"
            ) from None

    @classmethod
    def age(cls, feature: Feature, value: object, now: float) -> float:
        """For a feature with a `unit`, in that unit. NaN for a missing or a bad value."""
        try:
            seconds, age = cls.parse(feature, value)
        except BadValueError:
            return math.nan
        return (now - seconds) / UNITS[feature.unit or "second"] if math.isnan(age) else age

    def one(self, value: object) -> Codes:
        return self.many([value])

    def many(self, values: Sequence[object]) -> Codes:
        pairs = chain.from_iterable(map(partial(self.parse, self.feature), values))
        return self.columns(*np.fromiter(pairs, np.float64).reshape(-1, 2).T)

    def columns(self, seconds: Array, ages: Array) -> Codes:
        """`many` for values that are already parsed."""
        minutes = np.clip(seconds // 60, -_LONGEST, _LONGEST)
        # Neither may be 0, which means missing. Minus zero has other bits.
        dates = np.nan_to_num(np.where(minutes == 0, 1, minutes)).astype(np.int32)
        given = np.nan_to_num(np.where(ages == 0, -0.0, ages.clip(-_LONGEST, _LONGEST)))
        return np.column_stack([dates, given.astype(np.float32).view(np.int32)])

    def decode(self, codes: Sequence[int]) -> Value:
        if codes[1]:
            return float(np.int32(codes[1]).view(np.float32))
        return iso(min(max(60.0 * codes[0], _RANGE[0]), _RANGE[1])) if codes[0] else None

    def example(self, choice: int) -> Value:
        return iso((datetime.now(UTC).timestamp() // UNITS["day"] - choice) * UNITS["day"])

    def summary(self, distinct: int) -> list[str]:
        if self.feature.unit:
            return [f"an age in {self.feature.unit}s, which grows until the time of the request"]
        return ["seen as its age at the time of the request"]

    def timed(self) -> "AgeCodec":
        date = self.feature
        side = Side.PAIR if date.side is Side.ITEM else Side.IMPRESSION
        age = Feature(date.name, date.kind, side, len(date.edges), edges=date.edges, unit=date.unit)
        return AgeCodec(age, self.vocabulary, False)


class AgeCodec(DateCodec):
    """1 if there is a date, and then how far its age is through each span between two edges.

    That is the piecewise linear encoding of Gorishniy et al. (2022). It is cut at both ends, so
    no age leaves the trained range.
    """

    encoding = FLOATS

    def __init__(self, feature: Feature, vocabulary: Vocabulary, is_id: bool) -> None:
        super().__init__(feature, vocabulary, is_id)
        self.size = FIRST_KNOWN + len(feature.edges)
        self._starts = np.array([-np.inf, *feature.edges[:-1]])[:, None]
        self._spans = np.append(1, np.diff(feature.edges))[:, None]

    def at(self, dates: Codes, now: Array | float) -> Array:
        """From a `DateCodec`'s columns, and one time or one for each row."""
        minutes, given = dates.T
        ages, present = now - 60.0 * minutes, minutes != 0
        if unit := self.feature.unit:
            ages = np.where(present, ages, given.view(np.float32) * float(UNITS[unit]))
            present |= given != 0
        shares: Array = ((ages - self._starts) / self._spans).clip(0, 1) * present
        return shares.T

    def as_codes(self, columns: Array) -> Codes:
        passed = (columns >= 1).sum(1, keepdims=True, dtype=np.int32)
        return np.where(passed, FIRST_KNOWN - 1 + passed, MISSING)

    def describe_row(self, row: Sequence[Any]) -> str:
        if not row[0]:
            return self.describe(MISSING)
        age = self.feature.edges[0] + float(np.dot(row[1:], self._spans[1:, 0]))
        units = [unit for unit in ("day", "hour") if abs(age) >= UNITS[unit]]
        unit = units[0] if units else "minute"
        limit = " or later" if not any(row[1:]) else " or earlier" if all(np.equal(row, 1)) else ""
        count = f"{abs(age) / UNITS[unit]:,.1f} {unit}s"
        return (f"{count} ago" if age >= 0 else f"in {count}") + limit


def iso(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds // 1)).isoformat().replace("+00:00", "Z")


def iso_seconds(text: str) -> float | None:
    """Unix time for text such as `2025-01-31` or `2025-01-31T14:05Z`, and None for any other."""
    if _ISO_DAY.match(text := text.strip()):
        with suppress(ValueError, OverflowError):
            return _seconds(text)
    return None


def from_iso(text: str) -> float:
    """Unix time for any ISO 8601 text, taken as UTC if it has no zone. Raises `ValueError`."""
    moment = datetime.fromisoformat(text)
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def in_seconds(time: float) -> float:
    """A Unix time that may be in milliseconds, microseconds or nanoseconds."""
    for _ in ("ms", "us", "ns"):
        time = time / 1000 if abs(time) > 1e11 else time
    return time


def _seconds(text: str) -> float:
    is_number = ":" not in text and NUMBER.fullmatch(text.lower())
    if not is_number or (len(text) == 8 and text.startswith(("19", "20"))):
        return from_iso(text)
    seconds = in_seconds(float(text))
    # A small number is a year or an age, and not a time in the first days of 1970.
    if abs(seconds) < 1e6 or not _RANGE[0] < seconds < _RANGE[1]:
        raise ValueError(text)
    return seconds
