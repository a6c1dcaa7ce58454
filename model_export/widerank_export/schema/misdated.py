"""Rows dated far after the rest of a log, by a wrong clock or a placeholder such as 9999-12-31.

One such row would date a version's signals in the future, and every real request before them.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from widerank_export.formats.cells import Doubles
from widerank_export.formats.durations import DAY
from widerank_export.schema.bad_cells import BAD_SHARE
from widerank_export.schema.log import Log, Part, sample_times

_MOST_ROWS = 0.9
_OUTCOME = "are dated far after the others and are skipped"
_PROBLEM = "{} is far after the log's other times; correct those rows, or leave them out"


def without_misdated_rows(log: Log) -> Log:
    """The training files and the validation file are each judged by their own times."""
    training = log.training_parts
    validation = log.parts[len(training) :]
    parts = [*_dated_rightly(training, log), *_dated_rightly(validation, log)]
    log.bad_cells.check()
    return replace(log, parts=parts)


def _dated_rightly(parts: Sequence[Part], log: Log) -> Iterator[Part]:
    if not (parts and log.roles.time and len(sampled := sample_times(parts))):
        yield from parts
        return
    limit = _latest_plausible(sampled)
    late = [(part, times > limit) for part in parts if (times := part.times()) is not None]
    if len(late) < len(parts) or not any(rows.any() for _, rows in late):
        yield from parts
        return
    for part, rows in late:
        log.bad_cells.count(part.batch[log.roles.time], rows, _PROBLEM, _OUTCOME)
        if not rows.all():
            yield part.keep(~rows)


def _latest_plausible(times: Doubles) -> float:
    """The log's end plus its length, but not past tomorrow."""
    start, most, end = np.quantile(times, [BAD_SHARE, _MOST_ROWS, 1 - BAD_SHARE], method="higher")
    limit, now = float(end + max(end - start, DAY)), time.time()
    # If much of the log is in the future, its times are not on the calendar at all.
    return min(limit, now + DAY) if most <= now else limit
