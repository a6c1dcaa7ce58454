"""Whether a column is a date, or an age that rises with the log's time."""

import re
from dataclasses import replace

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.kinds.date import UNITS
from widerank.features.spec import Feature, Kind, Side
from widerank_export.formats.cells import Doubles
from widerank_export.formats.dates import read_dates, try_dates
from widerank_export.formats.durations import DAY
from widerank_export.formats.times import Clock, are_dates, are_instants
from widerank_export.schema.content.column import ENOUGH_VALUES, InspectedColumn
from widerank_export.schema.names import names_time
from widerank_export.schema.sample import Sample

_PLANNED = re.compile(r"expir|deadline|due|end|until|start|begin|releas|publi|launch|schedul|valid")


def as_date(column: InspectedColumn, *, asked: bool) -> Feature | str | None:
    times, cells = _real_times(column.sample), column.cells
    if times is None:
        return None
    # An impression log has a table's date under `age_days`, beside the ages that requests sent.
    spelt = column.texts.filter(column.texts.str.contains(r"^\d{4}-\d\d-\d\dT"))
    units = [unit for unit in UNITS if f"{unit}s" in column.words]
    if units and len(spelt):
        return column.feature(Kind.DATE, width=2, unit=units[0])
    if column.side is Side.IMPRESSION and not asked:
        return None
    if not (asked or are_dates(column.texts)):
        is_number = column.guess.kind is Kind.NUMBER and names_time(column.name)
        if not (is_number and _are_unix_dates(cells.try_numbers()[0], column.words)):
            return None
    try:
        feature = column.feature(Kind.DATE, width=2, month_first=Clock([cells], None).month_first)
    except InputError:
        return "dates that may have the day or the month first; write them like 2025-01-31"
    if asked:
        read_dates(cells, feature)
        return feature
    seconds, _, bad = try_dates(cells, feature)
    if bad.any():
        return f"dates, and other values such as {quoted(cells.texts[int(bad.argmax())])}"
    ages = times - column.per_row(seconds)
    later = np.count_nonzero(ages < -DAY) / max(np.isfinite(ages).sum(), 1)
    if later > 0.02 and not (column.given or any(map(_PLANNED.match, column.words))):
        return f"a date that is later than {later:.0%} of its rows, so was not yet known to them"
    return feature


def as_age(column: InspectedColumn) -> Feature | None:
    """A number of a user or an item that rises with the log's time, such as `age_days`."""
    times = _real_times(column.sample)
    if times is None or column.file or column.guess.kind is not Kind.NUMBER:
        return None
    values = column.per_row(column.cells.try_numbers()[0])
    sides = [side for side in (Side.ITEM, Side.USER) if side in column.sample.repeats]
    for side in sides:
        pairs = column.sample.repeats[side].random_pairs
        pairs = pairs[:, np.isfinite(values[pairs]).all(0)]
        risen, passed = np.diff(values[pairs], axis=0)[0], np.diff(times[pairs], axis=0)[0]
        for unit, seconds in UNITS.items():
            telling = np.abs(passed) > 2 * seconds
            follows = np.abs(risen - passed / seconds)[telling] <= 1
            if len(follows) < ENOUGH_VALUES or follows.mean() < 0.95:
                continue
            # A count of days since the log began rises too, but from the same date for every id.
            is_clock = np.nanstd(times / seconds - values) < 1
            if not is_clock and (column.given is None or column.given.side in (None, side)):
                return replace(column, side=side).feature(Kind.DATE, width=2, unit=unit)
    return None


def _real_times(sample: Sample) -> Doubles | None:
    """None unless the log's times are dates, and not a count from its start."""
    return sample.times if sample.times is not None and np.median(sample.times) > 1e8 else None


def _are_unix_dates(numbers: Doubles, words: set[str]) -> bool:
    """A total such as `watch_time` in milliseconds is a large number too, but is spread wider."""
    given = numbers[numbers > 0]
    if not are_instants(given):
        return False
    low, high = np.quantile(given, [0.05, 0.95])
    return bool(high < 2 * low and (low > 3e8 or "date" in words))
