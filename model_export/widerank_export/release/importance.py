"""What a served model depends on."""

from heapq import nlargest
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Logits, Rows
from widerank.features.crosses import KEY_BASE, Cross
from widerank.features.encoder import Field
from widerank.ranking.model import Model
from widerank_export.dataset.examples import Examples
from widerank_export.metrics import logloss
from widerank_export.training.batches import TrainingBatch, spread

MOST_MEASURED = 50

_SCORED_ROWS = 100_000
_SCREENED_ROWS = 20_000
_FEWEST_ROWS = 32


class Rule(NamedTuple):
    words: str
    weight: float


def feature_importance(model: Model, examples: Examples) -> dict[str, float]:
    """How much the log loss rises when each feature is shuffled among the rows; largest first.

    Of more than `MOST_MEASURED` features, only those that move the logit most are measured.
    """
    fields = list(model.version.encoder.all_fields.values())
    if len(fields) > MOST_MEASURED:
        rows = examples.rows(spread(examples, max(_FEWEST_ROWS, _SCREENED_ROWS // len(fields))))
        logits = model.logits(rows)
        fields = nlargest(
            MOST_MEASURED, fields, lambda f: np.std(_shuffled(model, rows, f) - logits)
        )
    batch = TrainingBatch.of(examples, spread(examples, _SCORED_ROWS // len(fields)))

    def loss(logits: Logits) -> float:
        return logloss(batch.labels, logits[:, 0], batch.weights) or 0.0

    intact = loss(model.logits(batch.rows))
    rises = {f.feature.name: loss(_shuffled(model, batch.rows, f)) - intact for f in fields}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def _shuffled(model: Model, rows: Rows, field: Field) -> Logits:
    rows = rows.map(np.copy)
    np.random.default_rng(0).shuffle(field.of(rows))
    return model.logits(rows)


def strongest_pairs(cross: Cross, count: int) -> list[Rule]:
    """The pairs of values with the largest weights, either way."""
    rules = []
    for place in np.argsort(-np.abs(cross.weights), kind="stable")[:count]:
        left, right = divmod(int(cross.keys[place]), KEY_BASE)
        words = f"{_clause(cross.left, left)} and {_clause(cross.right, right)}"
        rules.append(Rule(words, float(cross.weights[place])))
    return rules


def _clause(field: Field, code: int) -> str:
    return f"{field.feature.name} {field.codec.relation} {field.codec.describe(code)}"
