"""Times written as numbers: Unix times, packed digits such as 20240325, and Excel's serial days."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from widerank_export.formats.cells import Doubles

Notation = Callable[[Doubles], Doubles]
"""Gives seconds since 1970, or NaN for a number that is no time in this notation."""

_EXCEL_1970, _EXCEL_2000, _EXCEL_2040 = 25_569, 36_526, 51_136


def unix_seconds(numbers: Doubles) -> Doubles:
    # As seconds, these would be thousands of years away: they count smaller units.
    units = np.select([numbers > 1e17, numbers > 1e14, numbers > 1e11], [1e9, 1e6, 1e3], 1)
    seconds: Doubles = numbers / units
    return seconds


def _excel_days(numbers: Doubles) -> Doubles:
    """Only recent years, since a count of seconds from a log's start is a small number too."""
    recent = (numbers >= _EXCEL_2000) & (numbers < _EXCEL_2040)
    return np.where(recent, ((numbers - _EXCEL_1970) * 86_400).round(3), np.nan)


def _packed(digits: int, numbers: Doubles, century: int = 0) -> Doubles:
    """YYYYMMDDHHMMSS, cut off after `digits`. With a `century`, the numbers lack its two."""
    scale = 10.0 ** (14 - digits)
    full = numbers * scale + century * 1e12
    fits = (full >= 1900e10) & (full < 2100e10) & (numbers == np.floor(numbers))
    if century:
        fits &= numbers >= 10 ** (digits - 3)
    texts = pl.Series(np.where(fits, full, np.nan), nan_to_null=True).cast(pl.Int64).cast(pl.String)
    moments = texts.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    return (moments.dt.epoch("us") / 1e6).to_numpy()


_CALENDARS: list[Notation] = [
    *(partial(_packed, digits) for digits in (8, 10, 12, 14)),
    partial(_packed, 10, century=20),
    _excel_days,
]


def calendar_notation(numbers: Doubles) -> Notation | None:
    """The notation, other than Unix time, in which nearly all of some rows' numbers are times."""
    given = numbers[np.isfinite(numbers)]
    if not len(given):
        return None
    given = given[:: len(given) // 20_000 + 1]
    shares = [np.isfinite(notation(given)).mean() for notation in _CALENDARS]
    return _CALENDARS[int(np.argmax(shares))] if max(shares) > 0.95 else None
