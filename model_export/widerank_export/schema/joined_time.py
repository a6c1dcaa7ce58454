"""A time that a log keeps in two columns: a date, and a time of day or an hour.

The two are read as one column, whose name is theirs with a plus between: `date+time`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from widerank.features.spec import fold
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.formats.times import Clock, are_times_of_day

_DATE_WORD = re.compile(r"(?:date|day|dt|ds)$")
_MIDNIGHT = r"[ T]00:00(?::00(?:\.0+)?)?Z?$"
_PACKED_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)$"
_HOUR = r"^([01]?\d|2[0-3])(?:\.0)?$"


def time_columns(name: str, has: Callable[[str], bool]) -> list[str]:
    """The one or two columns that a time's name stands for."""
    parts = name.split("+")
    return parts if len(parts) == 2 and not has(name) else [name]


def joined_name(date: str, batch: RawBatch, time_format: str | None) -> str:
    """`date`, joined with its time of day if another column has that."""
    key = fold(date)
    if not _DATE_WORD.search(key):
        return date
    for other in (_DATE_WORD.sub("time", key), "time", "time_of_day", "hour"):
        if other in batch and _holds_clock_times(batch[other]):
            name = f"{date}+{batch[other].origin.column}"
            if _is_readable(with_joined_time(batch, name)[name], time_format):
                return name
    return date


def with_joined_time(batch: RawBatch, name: str | None) -> RawBatch:
    """The batch with the column `name` too, if that is two of its columns joined."""
    parts = time_columns(name or "", batch.__contains__)
    if not (name and len(parts) == 2 and parts[0] in batch):
        return batch
    load = partial(_joined, batch, name, *parts)
    return RawBatch(batch.length, {**batch.columns, fold(name): load})


def _joined(batch: RawBatch, name: str, date: str, time: str) -> Cells:
    """A row without a time of day is at midnight."""
    dates = batch[date]
    days = dates.texts.str.strip_chars().str.replace(_MIDNIGHT, "")
    texts = days.str.replace(_PACKED_DATE, "$1-$2-$3").gather(dates.index)
    if time in batch:
        times = batch[time]
        clock = times.texts.str.strip_chars().str.replace(_HOUR, "$1:00")
        clock = clock.zip_with(clock.str.contains(":"), pl.Series(["0:00"]))
        texts = texts + " " + clock.gather(times.index)
    return Cells.of(texts, replace(dates.origin, column=name), dates.rows)


def _holds_clock_times(cells: Cells) -> bool:
    """A whole number is an hour only under that name, since a `time` may be a duration."""
    texts = cells.texts.str.strip_chars()
    if fold(cells.origin.column) == "hour":
        texts = texts.str.replace(_HOUR, "$1:00")
    return are_times_of_day(texts.filter(texts != ""))


def _is_readable(cells: Cells, time_format: str | None) -> bool:
    """It is not if the date column has a time of day already."""
    clock = Clock([cells], time_format, month_first=False)
    return bool(np.isfinite(clock.try_seconds(cells)).mean() > 0.5)
