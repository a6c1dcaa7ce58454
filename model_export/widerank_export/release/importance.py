"""What a served model depends on."""

import math
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Logits, Rows
from widerank.features.crosses import KEY_BASE, Cross
from widerank.features.encoder import Field
from widerank.ranking.model import Model
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import sample_rows
from widerank_export.metrics import deviances, logloss
from widerank_export.training.batches import TrainingBatch

MOST_MEASURED = 50

_SCORED_ROWS = 100_000
_SCREENED_ROWS = 20_000
_FEWEST_ROWS = 32


class PairEffect(NamedTuple):
    words: str
    weights: list[float]
    """For each head."""


def feature_importance(model: Model, examples: Examples) -> list[dict[str, float]]:
    """For each head, how much its loss rises when each feature is shuffled; largest first.

    An amount's rise is a share of its deviance.

    Of more than `MOST_MEASURED` features, only those that move the logit most are measured.
    """
    fields = list(model.version.encoder.all_fields.values())
    if len(fields) > MOST_MEASURED:
        rows = examples.rows(
            sample_rows(examples, max(_FEWEST_ROWS, _SCREENED_ROWS // len(fields)))
        )
        logits = model.logits(rows)
        fields = nlargest(
            MOST_MEASURED, fields, lambda f: np.std(_shuffled(model, rows, f) - logits)
        )
    batch = TrainingBatch.of(examples, sample_rows(examples, _SCORED_ROWS // len(fields)))

    outcomes = batch.labels.reshape(batch.rows.size, -1)

    def loss(logits: Logits, head: int) -> float:
        known = ~np.isnan(outcomes[:, head])
        actual, predicted, weights = (
            outcomes[known, head],
            logits[known, head],
            batch.weights[known],
        )
        if examples.heads[head].is_amount:
            return math.log(weights @ deviances(actual, predicted) + 1e-30)
        return logloss(actual, predicted, weights) or 0.0

    intact = model.logits(batch.rows)
    shuffled = {field.feature.name: _shuffled(model, batch.rows, field) for field in fields}
    importance = []
    for head in range(len(examples.heads)):
        least = loss(intact, head)
        rises = {name: loss(logits, head) - least for name, logits in shuffled.items()}
        importance.append(dict(sorted(rises.items(), key=lambda item: -item[1])))
    return importance


def _shuffled(model: Model, rows: Rows, field: Field) -> Logits:
    rows = rows.map(np.copy)
    np.random.default_rng(0).shuffle(field.of(rows))
    return model.logits(rows)


def strongest_pairs(cross: Cross, count: int) -> list[PairEffect]:
    """The pairs of values with the largest weights, either way."""
    rules, weights = [], cross.weights.reshape(len(cross.keys), -1)
    for place in np.argsort(-np.abs(weights).max(1), kind="stable")[:count]:
        left, right = divmod(int(cross.keys[place]), KEY_BASE)
        words = f"{_clause(cross.left, left)} and {_clause(cross.right, right)}"
        rules.append(PairEffect(words, weights[place].tolist()))
    return rules


def _clause(field: Field, code: int) -> str:
    return f"{field.feature.name} {field.codec.relation} {field.codec.describe(code)}"
