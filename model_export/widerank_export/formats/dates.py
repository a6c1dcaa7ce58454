"""A column of dates, such as when each item was published."""

import numpy as np

from widerank.features.kinds.date import DateCodec
from widerank.features.spec import Feature
from widerank.features.values import BadValueError
from widerank_export.formats.cells import Cells, Doubles, Mask
from widerank_export.formats.times import Clock

_REMEDY = 'write it like 2025-01-31 14:05:00, or set kind = "category" for it in a config'


def read_dates(cells: Cells, feature: Feature) -> tuple[Doubles, Doubles]:
    """`DateCodec.parse` of each distinct text, in any of the ways that files spell a time."""
    seconds, ages, bad = try_dates(cells, feature)
    if bad.any():
        raise cells.error(bad, "{} is not a date; " + _REMEDY)
    return seconds, ages


def try_dates(cells: Cells, feature: Feature) -> tuple[Doubles, Doubles, Mask]:
    """Also marks the texts that are neither dates nor missing."""
    ages = cells.try_numbers()[0] if feature.unit else np.full(len(cells.texts), np.nan)
    spelt = cells.texts.str.contains("[1-9]").to_numpy() & np.isnan(ages)
    seconds, bad = np.full(len(ages), np.nan), np.zeros(len(ages), np.bool_)
    if spelt.any():
        dates = Cells(cells.texts.filter(spelt), np.arange(spelt.sum()), cells.origin, cells.rows)
        seconds[spelt] = Clock([dates], None, feature.month_first).try_seconds(dates)
    # A log that widerank wrote has whatever its requests sent, which may be in several forms.
    for place in np.flatnonzero(spelt & ~(np.abs(seconds) < 2.5e11)).tolist():
        try:
            seconds[place] = DateCodec.parse(feature, cells.texts[place])[0]
        except BadValueError:
            seconds[place], bad[place] = np.nan, True
    return seconds, ages, bad
