"""Which rows `--since` keeps. A duration counts back from the log's latest row, and not from now,
so that a log gives the same model on whatever day it is trained."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from widerank.features.spec import fold
from widerank_export.formats.cells import Doubles
from widerank_export.formats.durations import DAY, is_duration, moment
from widerank_export.formats.listing import files_of, partitions_of

_DATE_KEYS = ("dt", "ds", "date", "day", "event_date", "log_date")


def first_kept(since: str, times: Iterable[Doubles]) -> float:
    """The earliest time to keep. In a log of whole dates, `7d` keeps seven of them."""
    if not is_duration(since):
        return moment(since, "--since")
    # A row from a device whose clock is years ahead must not push out all the others.
    tomorrow = time.time() + DAY
    latest = latest_past = -math.inf
    for batch in times:
        latest = max(latest, batch.max(initial=-math.inf))
        latest_past = max(latest_past, batch[batch <= tomorrow].max(initial=-math.inf))
    end = latest_past if math.isfinite(latest_past) else latest
    return math.nextafter(moment(since, "--since", end), math.inf)


def recent_files(paths: Sequence[Path], since: str) -> tuple[Sequence[Path], float]:
    """The paths without date partitions that are too old to read, and a time after all those rows.

    A partition may span a week or a month, so it is taken to last until the next one starts, and
    for a day more, since its date may be in another time zone.
    """
    dates = {file: _partition_date(file) for path in paths for file in files_of(path)}
    starts = np.unique([date for date in dates.values() if date is not None])
    if not len(starts):
        return paths, -math.inf
    passed = starts[starts + DAY <= first_kept(since, [starts])]
    if len(passed) < 2:
        return paths, -math.inf
    kept = [file for file, date in dates.items() if date is None or date >= passed[-1]]
    return kept, float(passed[-1]) + DAY


def _partition_date(file: Path) -> float | None:
    for key, value in partitions_of(file).items():
        if value and fold(key) in _DATE_KEYS:
            with suppress(ValueError):
                return datetime.fromisoformat(value).replace(tzinfo=UTC).timestamp()
    return None
