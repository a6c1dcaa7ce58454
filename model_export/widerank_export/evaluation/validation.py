"""A training run's validation rows, as any version scores them."""

from collections.abc import Iterator

import numpy as np

from widerank.repository.version import Version
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.scoring import Scored, TimedBatch, score_rows
from widerank_export.schema.groups import Keys
from widerank_export.schema.reader import RowReader


def score_validation(version: Version, data: Prepared) -> Scored:
    """In the log's order. Raises `InputError` if `evaluate` would refuse these rows."""
    reader = RowReader(version, data.log.roles.label)

    def batches() -> Iterator[TimedBatch]:
        for part in data.log.parts:
            if part.held.any():
                times = part.times()
                for rows, _ in reader.every_row(part.batch.take(part.held)):
                    yield rows, None if times is None else times[part.held]
        reader.bad_cells.check()

    return score_rows(version, batches(), data.log.roles, data.log.positive)


def validation_lists(data: Prepared) -> Keys:
    """The list of each row of `data.valid`, which is in time order; 0 for a row in none."""
    parts = [part for part in data.log.parts if part.held.any()]
    lists = np.concatenate([data.log.groups(part)[part.held] for part in parts])
    if data.valid.times is None:
        return lists
    times = np.concatenate([np.asarray(part.times())[part.held] for part in parts])
    return lists[np.argsort(times, kind="stable")]
