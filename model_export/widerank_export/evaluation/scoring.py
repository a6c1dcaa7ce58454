"""Runs a version, as it is served, over labelled rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from widerank.features.contract import CODES
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Side
from widerank.ranking.model import Model
from widerank.repository.version import Version
from widerank_export.dataset.encoding import encode
from widerank_export.evaluation.heads import output_columns
from widerank_export.evaluation.predictions import Predictions, of_head
from widerank_export.evaluation.signals import SignalSource
from widerank_export.evaluation.trained_rows import TrainedRows
from widerank_export.formats.cells import Doubles, Mask, RawBatch
from widerank_export.metrics import Metrics
from widerank_export.schema.groups import column_keys, group_keys
from widerank_export.schema.heads import read_outcomes
from widerank_export.schema.outcomes import read_weights
from widerank_export.schema.roles import Roles

TimedBatch = tuple[RawBatch, Doubles | None]
"""Rows, and their times in seconds if they have any."""


@dataclass(frozen=True)
class ScoredRows:
    heads: dict[str, Predictions]
    """Those of the log's heads that the version predicts, in all the rows."""
    new: dict[Side, Mask]
    """For each side that has an id, the rows whose id has no trained embedding."""
    recognised: dict[str, float]
    """By feature, the share of the rows that have a value which the version knows."""
    trained: Mask
    """The rows that the version trained on."""

    @property
    def predictions(self) -> Predictions:
        """The first head, where it is known."""
        return next(iter(self.heads.values())).known()

    def head_metrics(self) -> dict[str, Metrics]:
        return {name: self._metrics(rows) for name, rows in self.heads.items()}

    def _metrics(self, rows: Predictions) -> Metrics:
        metrics = rows.known().metrics()
        for side, new in self.new.items():
            of_new = rows.take(new).known().row_metrics()
            metrics |= {f"new_{side}s_{name}": value for name, value in of_new.items()}
        return metrics


def score_rows(
    version: Version,
    batches: Iterable[TimedBatch],
    roles: Roles,
    signals: SignalSource,
) -> ScoredRows:
    """`roles` say how to read the rows, and need not be the version's."""
    model, encoder, trained = Model(version), version.encoder, TrainedRows(version.folder)
    ids = {side: name for side in Side if (name := encoder.spec.id_column(side))}
    parts: list[Predictions] = []
    new: dict[Side, list[Mask]] = {side: [] for side in ids}
    known: Counter[str] = Counter()
    for batch, times in batches:
        rows, places = encode(batch, encoder, version.tables)
        encoder.write_ages(rows.tensors, times)
        signals(batch, rows, times)
        parts.append(_predictions(batch, model.logits(rows), roles))
        trained.add(rows, places, times)
        for side, name in ids.items():
            new[side].append(encoder.fields[name].of(rows)[:, 0] == UNKNOWN)
        for name, field in encoder.fields.items():
            if field.codec.encoding == CODES:
                known[name] += int((field.of(rows) >= FIRST_KNOWN).any(1).sum())
    joined, heads, contract = Predictions.join(parts), {}, version.manifest.contract
    for place, column in output_columns(version, roles.heads).items():
        head = roles.heads[place]
        of_one = replace(joined, labels=joined.labels[:, place], logits=joined.logits[:, column])
        is_raw = contract.heads[column] in contract.raw
        heads[head.name] = of_head(of_one, head.is_amount, is_raw)
    return ScoredRows(
        heads,
        {side: np.concatenate(masks) for side, masks in new.items()},
        {name: count / len(joined) for name, count in known.items()},
        trained.found(),
    )


def _predictions(batch: RawBatch, logits: Doubles, roles: Roles) -> Predictions:
    """The labels and the logits still have a column for each head."""
    weight = roles.weight
    return Predictions(
        labels=read_outcomes(batch, roles.heads),
        logits=logits,
        weights=read_weights(batch, weight) if weight else np.ones(batch.length, np.float32),
        users=column_keys(batch, roles.ids.get(Side.USER)),
        items=column_keys(batch, roles.ids.get(Side.ITEM)),
        lists=group_keys(batch, roles.group, roles.ids.get(Side.USER)),
    )
