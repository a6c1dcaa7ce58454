"""What a served model depends on."""

from typing import NamedTuple

import numpy as np

from widerank.features.crosses import KEY_BASE, Cross
from widerank.features.encoder import Field
from widerank.features.spec import Kind
from widerank.ranking.model import Model
from widerank_export.data.examples import Examples
from widerank_export.evaluation.metrics import logloss
from widerank_export.training.batches import Batch, spread

_SCORED_ROWS = 120_000
_FEWEST_ROWS = 1_000


class Rule(NamedTuple):
    words: str
    weight: float


def feature_importance(model: Model, examples: Examples) -> dict[str, float]:
    """How much the log loss rises when each feature is shuffled among the rows; largest first."""
    fields = model.version.encoder.fields
    batch = Batch.of(examples, spread(examples, max(_FEWEST_ROWS, _SCORED_ROWS // len(fields))))
    order = np.random.default_rng(0).permutation(len(batch.labels))

    def loss() -> float:
        return logloss(batch.labels, model.logits(batch.rows), batch.weights) or 0.0

    intact, rises = loss(), {}
    for name, field in fields.items():
        codes = field.of(batch.rows)
        original = codes.copy()
        codes[:] = original[order]
        rises[name] = loss() - intact
        codes[:] = original
    return dict(sorted(rises.items(), key=lambda item: -item[1]))


def strongest_pairs(cross: Cross, count: int) -> list[Rule]:
    """The pairs of values with the largest weights, either way."""
    rules = []
    for place in np.argsort(-np.abs(cross.weights), kind="stable")[:count]:
        left, right = divmod(int(cross.keys[place]), KEY_BASE)
        words = f"{_clause(cross.left, left)} and {_clause(cross.right, right)}"
        rules.append(Rule(words, float(cross.weights[place])))
    return rules


def _clause(field: Field, code: int) -> str:
    verb = {Kind.CATEGORY: "is", Kind.MULTI: "includes", Kind.NUMBER: "is in"}[field.feature.kind]
    return f"{field.feature.name} {verb} {field.codec.describe(code)}"
