"""Runs a version, as it is served, over labelled rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from widerank.features.contract import CODES
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Side
from widerank.ranking.model import Model
from widerank.repository.version import Version
from widerank_export.dataset.encoding import encode
from widerank_export.evaluation.predictions import Predictions
from widerank_export.evaluation.signals import SignalSource
from widerank_export.evaluation.trained_rows import TrainedRows
from widerank_export.formats.cells import Doubles, Mask, RawBatch
from widerank_export.metrics import Metrics
from widerank_export.schema.groups import Keys, group_keys, id_keys
from widerank_export.schema.outcomes import read_labels, read_weights
from widerank_export.schema.roles import Roles

TimedBatch = tuple[RawBatch, Doubles | None]
"""Rows, and their times in seconds if they have any."""


@dataclass(frozen=True)
class Scored:
    predictions: Predictions
    new: dict[Side, Mask]
    """For each side that has an id, the rows whose id has no trained embedding."""
    recognised: dict[str, float]
    """By feature, the share of the rows that have a value which the version knows."""
    trained: Mask
    """The rows that the version trained on."""

    def metrics(self) -> Metrics:
        metrics = self.predictions.metrics()
        for side, new in self.new.items():
            of_new = self.predictions.take(new).row_metrics()
            metrics |= {f"new_{side}s_{name}": value for name, value in of_new.items()}
        return metrics


def score_rows(
    version: Version,
    batches: Iterable[TimedBatch],
    roles: Roles,
    positive: str | None,
    signals: SignalSource,
) -> Scored:
    """`roles` and `positive` say how to read the rows, and need not be the version's."""
    model, encoder, trained = Model(version), version.encoder, TrainedRows(version.folder)
    ids = {side: name for side in Side if (name := encoder.spec.id_column(side))}
    parts: list[Predictions] = []
    new: dict[Side, list[Mask]] = {side: [] for side in ids}
    known: Counter[str] = Counter()
    for batch, times in batches:
        rows, places = encode(batch, encoder, version.tables)
        encoder.write_ages(rows.tensors, times)
        signals(batch, rows, times)
        parts.append(_predictions(batch, model.logits(rows)[:, 0], roles, positive))
        trained.add(rows, places, times)
        for side, name in ids.items():
            new[side].append(encoder.fields[name].of(rows)[:, 0] == UNKNOWN)
        for name, field in encoder.fields.items():
            if field.codec.encoding == CODES:
                known[name] += int((field.of(rows) >= FIRST_KNOWN).any(1).sum())
    predictions = Predictions.join(parts)
    return Scored(
        predictions,
        {side: np.concatenate(masks) for side, masks in new.items()},
        {name: count / len(predictions) for name, count in known.items()},
        trained.found(),
    )


def _predictions(
    batch: RawBatch, logits: Doubles, roles: Roles, positive: str | None
) -> Predictions:
    def keys(side: Side) -> Keys:
        name = roles.ids.get(side)
        return id_keys(batch[name]) if name and name in batch else np.zeros(batch.length, np.uint64)

    weight = roles.weight
    return Predictions(
        labels=read_labels(batch[roles.label], positive),
        logits=logits,
        weights=read_weights(batch, weight) if weight else np.ones(batch.length, np.float32),
        users=keys(Side.USER),
        items=keys(Side.ITEM),
        lists=group_keys(batch, roles.group, roles.ids.get(Side.USER)),
    )
