"""Why a candidate got its logit: a share for each feature, and the crosses that fired."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from widerank.features.contract import Rows, Tensors, take
from widerank.features.crosses import KEY_BASE, Cross, cross_logits, pair_keys
from widerank.features.encoder import Field
from widerank.features.spec import MISSING, Codes, Kind, Side
from widerank.ranking.model import Model
from widerank.runtime.graphs import Graphs
from widerank.signals.words import describe

MOST_CROSSES = 20

_PIECE = 256  # Rows in one run of a graph.


class Effect(msgspec.Struct, gc=False):
    feature: str
    value: Annotated[str, Meta(description="As the model saw it: a number is its bucket.")]
    effect: float


class CrossEffect(msgspec.Struct, gc=False):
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
        self._version, self._graphs = model.version, model.graphs
        self._outliers, self._pause = model.outliers, pause
        self._fields = fields = list(model.version.encoder.all_fields.values())
        # Each order costs a row for each feature, so a model with many gets fewer.
        count = 4 if len(fields) <= 25 else 2 if len(fields) <= 100 else 1
        draw = np.random.default_rng(0)
        orders = np.array([draw.permutation(len(fields)).argsort() for _ in range(count)])
        self._orders = np.concatenate([orders, orders[:, ::-1]])
        """[orders, features]: indexes into the fields, in the order that they are filled in."""

    def explain(self, rows: Rows) -> list[ByHead]:
        """An explanation of each row. It does not depend on which rows come with it."""
        heads = self._version.manifest.contract.heads
        effects = np.zeros((rows.size, len(self._fields), len(heads)))
        # Filling in a feature that is missing changes nothing, so it needs no step.
        present = np.array([field.of(rows).any() for field in self._fields])
        outliers = self._outliers
        beyond = outliers.find(rows) if outliers else None
        for order in self._orders:
            steps = order[present[order]]
            fields = [self._fields[index] for index in steps]
            path = self._path(self._graphs, rows, fields)
            if outliers and beyond is not None:
                path[beyond] = self._path(outliers.graphs, rows.take(beyond), fields)
            effects[:, steps] += np.diff(path, axis=1) / len(self._orders)
        crossed = np.broadcast_to(cross_logits(self._version.crosses, rows), path[:, 0].shape)
        names = [field.feature.name for field in self._fields]
        explanations: list[ByHead] = [{} for _ in range(rows.size)]
        for head, head_name in enumerate(heads):
            values = zip(*(self._values(field, rows, head) for field in self._fields), strict=True)
            for row, (by_head, described) in enumerate(zip(explanations, values, strict=True)):
                self._pause()
                features = map(Effect, names, described, effects[row, :, head].tolist())
                fired = self._crosses(rows.take(slice(row, row + 1)), head)
                listed = sum(cross.effect for cross in fired)
                by_head[head_name] = Explanation(
                    logit=path.item(row, -1, head) + crossed.item(row, head),
                    base=path.item(row, 0, head),
                    features=sorted(features, key=lambda share: -abs(share.effect)),
                    crosses=fired,
                    other_crosses=round(crossed.item(row, head) - listed, 9),
                )
        return explanations

    def _path(self, graphs: Graphs, rows: Rows, fields: list[Field]) -> NDArray[np.float64]:
        """[rows, 1 + fields, heads]: the logits with the first 0, 1, 2 … fields filled in.

        A step changes one side only. So the request's graph and the item's each run once for
        each of their own side's steps, and the request's runs once for all rows that share it.
        """
        requests, request_places = _filled_in(rows.of_request(), fields, rows.size)
        items, item_places = _filled_in(rows.on(Side.ITEM), fields, rows.size)
        pairs, pair_places = _filled_in(rows.on(Side.PAIR), fields, rows.size)
        requests = self._in_pieces(
            lambda piece: graphs.request_side(Rows(piece, rows.sides)), requests
        )
        items = self._in_pieces(graphs.item_side, items)
        logits = np.empty((len(item_places), graphs.heads))
        for start in range(0, len(logits), _PIECE):
            self._pause()
            piece = slice(start, start + _PIECE)
            inputs = take(requests, request_places[piece]) | take(pairs, pair_places[piece])
            logits[piece] = graphs.pair(inputs, items, item_places[piece])
        return logits.reshape(rows.size, 1 + len(fields), graphs.heads)

    def _in_pieces(self, graph: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        pieces = []
        for start in range(0, max(map(len, inputs.values())), _PIECE):
            self._pause()
            pieces.append(graph(take(inputs, slice(start, start + _PIECE))))
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _values(self, field: Field, rows: Rows, head: int) -> list[str]:
        """Each row's value of one feature, in words."""
        self._pause()
        signals, columns = self._version.signals, field.of(rows).tolist()
        if signals and field.feature.kind is Kind.SIGNAL:
            words = [describe(signals.definition, field.feature.name, row, head) for row in columns]
        else:
            words = list(map(field.codec.describe_row, columns))
        return words * rows.size if len(words) == 1 else words

    def _crosses(self, row: Rows, head: int) -> list[CrossEffect]:
        fired = [pair for cross in self._version.crosses for pair in _fired(cross, row, head)]
        return sorted(fired, key=lambda share: -abs(share.effect))[:MOST_CROSSES]


def _filled_in(tensors: Tensors, fields: list[Field], rows: int) -> tuple[Tensors, Codes]:
    """One side's inputs with none of its fields filled in, then one, then two, and so on.

    Also gives, for each of `rows` and each step through all the `fields`, its row in the result.
    """
    on_side = [field for field in fields if field.input in tensors]
    distinct, states = max(map(len, tensors.values()), default=1), 1 + len(on_side)
    filled = {
        name: np.zeros((distinct, states, tensor.shape[1]), tensor.dtype)
        for name, tensor in tensors.items()
    }
    for state, field in enumerate(on_side, 1):
        filled[field.input][:, state:, field.columns] = field.of(tensors)[:, None]
    state_by_step = np.cumsum([0, *(field.input in tensors for field in fields)])
    places = (np.arange(rows) % distinct * states)[:, None] + state_by_step
    flat = {
        name: tensor.reshape(distinct * states, tensor.shape[2]) for name, tensor in filled.items()
    }
    return flat, places.ravel().astype(np.int32)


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
