"""Fits each feature on the training rows alone."""

from collections.abc import Iterator, Mapping

import numpy as np

from widerank.features.spec import Feature, Side
from widerank.features.values import Value
from widerank.repository.version import Version
from widerank_export.dataset.encoding import table_rows
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.dataset.kinds.columns import FittedFeature, TrainingValues
from widerank_export.dataset.last_seen import Calendar, LastSeen
from widerank_export.dataset.tables import TableDraft
from widerank_export.formats.cells import Cells, Doubles
from widerank_export.schema.config import DataConfig
from widerank_export.schema.log import Log


def fit_feature(
    feature: Feature,
    log: Log,
    drafts: Mapping[Side, TableDraft],
    config: DataConfig,
    calendar: Calendar,
    previous: Version | None,
) -> FittedFeature:
    """After `previous`, edges stay and known tokens keep their order."""
    history = calendar.of_feature(feature.name) if previous else calendar.blank()
    values = _training_values(feature, log, drafts.get(feature.side), history)
    earlier = previous.encoder.fields[feature.name] if previous else None
    return COLUMNS[feature.kind].fit(feature, values, config, earlier)


def _training_values(
    feature: Feature, log: Log, draft: TableDraft | None, history: LastSeen
) -> TrainingValues:
    """A row's value comes from its file if that has the column, and otherwise from the table."""
    name = feature.name
    batches = [part.batch.take(~part.held) for part in log.training_parts]

    def logged() -> Iterator[Cells]:
        return (batch[name] for batch in batches if name in batch)

    tabled: list[Value] = []
    uses = np.zeros(0, np.int64)
    if draft and (lacking := [batch for batch in batches if name not in batch]):
        tabled, uses = draft.values[name].tolist(), np.zeros(draft.ids.size, np.int64)
        for batch in lacking:
            rows = table_rows(batch[log.roles.ids[feature.side]], draft.ids)
            uses += np.bincount(rows, minlength=len(uses))

    def timed(most: int) -> Iterator[tuple[Cells | list[Value], Doubles]]:
        for part in log.parts:
            rows, times = np.flatnonzero(~part.held), part.times()
            rows = rows[:: len(rows) // most + 1]
            if times is None or not len(rows):
                continue
            if name in part.batch:
                yield part.batch[name].take(rows), times[rows]
            elif draft:
                ids = part.batch[log.roles.ids[feature.side]].take(rows)
                yield draft.values[name][table_rows(ids, draft.ids)].tolist(), times[rows]

    return TrainingValues(logged, tabled, uses, name in log.roles.ids.values(), history, timed)
