"""Why a candidate got its logit: a share for each feature, and the crosses that fired."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from widerank.features.contract import DATES, Rows
from widerank.features.crosses import KEY_BASE, Cross, cross_logits, pair_keys
from widerank.features.encoder import Field
from widerank.features.spec import MISSING, Kind
from widerank.ranking.model import Model
from widerank.signals.words import describe

MOST_CROSSES = 20

_ORDERS = 4
_ROWS_AN_ITEM = 400  # A model with many features gets fewer orders, down to one.
_PIECE = 32


class Effect(msgspec.Struct):
    feature: str
    value: Annotated[str, Meta(description="As the model saw it: a number is its bucket.")]
    effect: float


class CrossEffect(msgspec.Struct):
    text: Annotated[str, Meta(description="Such as `installed=chess × item_id=go: +0.8`.")]
    features: tuple[str, str]
    values: tuple[str, str]
    effect: float


class Explanation(msgspec.Struct):
    """`logit` is the sum of `base`, every effect and `other_crosses`. Largest effects first."""

    logit: float
    base: Annotated[float, Meta(description="The logit with every feature missing.")]
    features: list[Effect]
    crosses: list[CrossEffect]
    other_crosses: Annotated[float, Meta(description="The sum of those too small to be listed.")]


ByHead = dict[str, Explanation]


class Explainer:
    """Shapley values against the row in which every feature is missing.

    Features are filled in one by one, in a few fixed orders and their reverses, and each is
    credited with the mean change that it makes. That is exact if no more than two features
    interact at a time, as in a wide model or an FM. A cross is a stored weight, so it needs none.
    """

    def __init__(self, model: Model, pause: Callable[[], None]) -> None:
        """`pause` is called before each small piece of work."""
        self._model = model
        self._pause = pause
        self._fields = fields = list(model.version.encoder.all_fields.values())
        count = min(_ORDERS, max(1, _ROWS_AN_ITEM // (2 * len(fields))))
        draw = np.random.default_rng(0)
        turns = np.array([draw.permutation(len(fields)) for _ in range(count)])
        self._turns = np.concatenate([turns, len(fields) - 1 - turns])
        """[orders, features]: when each feature is filled in."""
        self._owners = {
            tensor.name: np.repeat(
                np.arange(len(fields)),
                [field.feature.width * (field.input == tensor.name) for field in fields],
            )
            for tensor in model.version.encoder.inputs
            if not tensor.name.endswith(DATES)
        }
        """By input, the feature that each column belongs to."""

    def explain(self, row: Rows) -> ByHead:
        """`row` has one row on each side."""
        version = self._model.version
        paths = np.stack([self._path(row, turns) for turns in self._turns], 1)
        effects = np.take_along_axis(np.diff(paths), self._turns[None], 2).mean(1)
        names = [field.feature.name for field in self._fields]
        crossings = np.broadcast_to(cross_logits(version.crosses, row)[0], len(paths)).tolist()
        explanations = {}
        for place, head in enumerate(version.manifest.contract.heads):
            pairs = [pair for cross in version.crosses for pair in _fired(cross, row, place)]
            fired, crossed = _largest_first(pairs), crossings[place]
            values = [self._value(field, row, place) for field in self._fields]
            features = map(Effect, names, values, effects[place].tolist())
            explanations[head] = Explanation(
                logit=paths.item(place, 0, -1) + crossed,
                base=paths.item(place, 0, 0),
                features=sorted(features, key=lambda share: -abs(share.effect)),
                crosses=fired,
                other_crosses=round(crossed - sum(pair.effect for pair in fired), 9),
            )
        return explanations

    def _value(self, field: Field, row: Rows, head: int) -> str:
        signals, columns = self._model.version.signals, field.of(row)[0].tolist()
        if signals and field.feature.kind is Kind.SIGNAL:
            return describe(signals.definition, field.feature.name, columns, head)
        return field.codec.describe_row(columns)

    def _path(self, row: Rows, turns: NDArray[np.intp]) -> NDArray[np.float64]:
        """[heads, 1 + features]: the logits with the first 0, 1, 2 … features filled in."""
        logits = np.empty((len(turns) + 1, self._model.graphs.heads))
        for start in range(0, len(logits), _PIECE):
            self._pause()
            filled = np.arange(len(logits))[start : start + _PIECE, None]
            masked = {
                name: row[name] * (turns[owners] < filled) for name, owners in self._owners.items()
            }
            logits[start : start + _PIECE] = self._model.graphs.logits(row.replaced(masked))
        return logits.T


def _largest_first(crosses: list[CrossEffect]) -> list[CrossEffect]:
    return sorted(crosses, key=lambda share: -abs(share.effect))[:MOST_CROSSES]


def _fired(cross: Cross, row: Rows, head: int) -> list[CrossEffect]:
    left, right = (field.of(row) for field in (cross.left, cross.right))
    keys = pair_keys(left[left != MISSING][None], right[right != MISSING][None])[0]
    weights = cross.lookup(keys)
    weights = weights[:, head] if weights.ndim == 2 else weights
    names = cross.left.feature.name, cross.right.feature.name
    fired = []
    for place in np.argsort(-np.abs(weights), kind="stable")[:MOST_CROSSES].tolist():
        if weight := weights.item(place):
            first, second = divmod(keys.item(place), KEY_BASE)
            values = cross.left.codec.describe(first), cross.right.codec.describe(second)
            text = f"{names[0]}={values[0]} × {names[1]}={values[1]}: {weight:+.2g}"
            fired.append(CrossEffect(text, names, values, weight))
    return fired
