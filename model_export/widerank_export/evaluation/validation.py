"""A training run's validation rows, as any version scores them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from widerank.features.contract import Array
from widerank.repository.version import Version
from widerank.scratch import scratch_folder
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.heads import in_version_order
from widerank_export.evaluation.scoring import ScoredRows, TimedBatch, score_rows
from widerank_export.evaluation.signals import (
    FrozenSignals,
    ReplayBatch,
    SignalSource,
    replayed_signals,
    stored_signals,
)
from widerank_export.schema.groups import Keys
from widerank_export.schema.row_reader import RowReader

_REPLAYED_ROWS = 1_000_000


def score_validation(version: Version, data: Prepared, *, feedback: bool = True) -> ScoredRows:
    """In the log's order. Raises `InputError` if `evaluate` would refuse these rows.

    `feedback` is for the version that is being made from `data`. Any other is given live feedback.
    """
    reader = RowReader(version, data.log.roles.heads)

    def batches() -> Iterator[TimedBatch]:
        for part in data.log.validation_parts:
            times = part.times()
            for rows, _ in reader.every_row(part.batch.take(part.held)):
                yield rows, None if times is None else times[part.held]
        reader.bad_cells.check()

    with scratch_folder() as scratch:
        signals = _signals(version, data, feedback, scratch)
        return score_rows(version, batches(), data.log.roles, signals)


def _signals(version: Version, data: Prepared, feedback: bool, scratch: Path) -> SignalSource:
    if version.signals is None or data.valid.times is None:
        return FrozenSignals(version, hide_outcomes=False)
    if version.signals is not data.signals:
        return replayed_signals(version, _latest_rows(version, data), data.feedback_delay, scratch)
    examples = data.valid if feedback else data.without_feedback
    assert examples
    assert examples.signals
    return stored_signals(version, examples.signals, _time_order(data).argsort())


def _latest_rows(version: Version, data: Prepared) -> Iterator[ReplayBatch]:
    """The validation rows, and as many of the training rows as matter to their signals."""
    times = data.train.times
    since = -np.inf if times is None else times[max(0, len(times) - _REPLAYED_ROWS)]
    for part in data.log.parts:
        if (times := part.times()) is not None and (kept := part.held | (times >= since)).any():
            labels = in_version_order(version, data.log.roles.heads, data.log.outcomes(part)[kept])
            yield ReplayBatch(part.batch.take(kept), times[kept], labels, part.held[kept])


def _time_order(data: Prepared) -> Array:
    """For each row of `data.valid`, its place among the log's validation rows."""
    parts = data.log.validation_parts
    times = np.concatenate([np.asarray(part.times())[part.held] for part in parts])
    return np.argsort(times, kind="stable")


def validation_lists(data: Prepared) -> Keys:
    """The list of each row of `data.valid`, which is in time order; 0 for a row in none."""
    parts = data.log.validation_parts
    lists = np.concatenate([data.log.groups(part)[part.held] for part in parts])
    return lists if data.valid.times is None else lists[_time_order(data)]
