"""Static int8 for dense layers.

Every scale is fixed here, from sample rows, so a score never depends on the rest of its batch.
"""

from dataclasses import dataclass, replace

import numpy as np

from widerank.features.contract import Array, Rows
from widerank.features.spec import Side
from widerank_export.graph.compress.layers import hidden_layers
from widerank_export.graph.compress.rounding import round_weights
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Graph, Node, is_mixed

_CONTRIB = "com.microsoft"
_SMALLEST = 16  # Narrower products gain nothing from int8.
# 1 would give every unit the whole 8 bits, but leave the weights uneven and rare units clipped.
_EVENNESS = 0.5


@dataclass(frozen=True)
class _Bytes:
    """A value as uint8: `scale * (byte - zero)`."""

    name: str
    scale: float
    zero: int


def quantisable(graph: Graph, varying: Side, everywhere: bool) -> list[Node]:
    """The layers that run for each candidate; with `everywhere`, those of one side too."""
    sides = graph.sides()
    return [
        node
        for node in graph.nodes
        if graph.is_dense(node)
        and min(graph.weights(node)[0].shape) >= _SMALLEST
        and (everywhere or (varying in sides[node.output] and sides[node.output] != {Side.ITEM}))
    ]


def quantise(graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> Graph:
    graph = graph.copy()
    _even_out(graph, chosen, folder, rows)
    return _Quantiser(graph, chosen, folder, rows).result.trimmed()


def _spread(ranges: Array) -> Array:
    """What to divide each column by, to bring their ranges closer together."""
    evened: Array = np.maximum(ranges, 1e-3 * ranges.max() + 1e-12) ** _EVENNESS
    return evened


def _even_out(graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> None:
    """Rescale each unit, which a ReLU allows, and centre each item term, so one scale suits all."""
    layers = [each for each in hidden_layers(graph) if any(n in chosen for n in each.readers)]
    if not layers:
        return
    sides = graph.sides()
    nodes = [node for layer in layers for node in (layer.relu, *layer.makers)]
    (seen,) = folder.run(graph, [node.output for node in nodes], [rows])
    for layer in layers:
        ranges = seen[layer.relu.output].max(0)
        shifts = {maker: seen[maker.output].mean(0) * 0 for maker in layer.makers}
        for maker in layer.makers[1:]:
            if sides[maker.output] == {Side.ITEM}:
                low, high = seen[maker.output].min(0), seen[maker.output].max(0)
                shifts[maker] -= (low + high) / 2
                shifts[layer.makers[0]] += (low + high) / 2
                ranges = np.maximum(ranges, high - low)
        spread = _spread(ranges)
        for maker, shift in shifts.items():
            weight, bias = graph.weights(maker)
            graph.reweigh(maker, weight / spread, (bias + shift) / spread)
        for reader in layer.readers:
            weight, bias = graph.weights(reader)
            graph.reweigh(reader, weight * spread[:, None], bias)


class _Quantiser:
    """Adds an integer twin beside each float node; trimming then drops whichever is unread."""

    def __init__(self, graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> None:
        self._graph, self.result = graph, graph.emptied()
        self._makers, self._sides = graph.makers(), graph.sides()
        self._hidden = {layer.relu.output for layer in hidden_layers(graph)}
        inputs = [node.inputs[0] for node in chosen]
        terms = [term for name in inputs for term in self._terms(name)]
        (self._seen,) = folder.run(graph, [*inputs, *terms], [rows])
        self._products: dict[str, tuple[str, ...]] = {}
        for node in graph.nodes:
            if node in chosen:
                self._dense(node)
            else:
                self.result.nodes.append(node)

    def _terms(self, name: str) -> tuple[str, ...]:
        """If a hidden layer is the sum of a request's term and an item's: those two."""
        total = self._makers[self._makers[name].inputs[0]] if name in self._hidden else None
        if total is None or total.op != "Add" or self._sides[total.inputs[1]] != {Side.ITEM}:
            return ()
        return total.inputs if is_mixed(self._sides[total.output]) else ()

    def _dense(self, node: Node) -> None:
        name, constant = node.inputs[0], self.result.constant
        weight, bias = self._graph.weights(node)
        values = self._seen[name]
        if name in self._hidden:
            x = self._relu(name)
        elif name in self._products:
            x = self._bytes(name, values.min(), values.max())
        else:
            spread = _spread(np.abs(values).max(0))
            values, weight = values / spread, weight * spread[:, None]
            evened = self.result.add("Mul", name, constant(1 / spread))
            x = self._bytes(evened, values.min(), values.max())
        whole, scales = round_weights(weight, values)
        # Rounding moves each unit's mean a little; the bias takes that back.
        bias = bias + values.mean(0, dtype=np.float64) @ (weight - whole * scales)
        scales = np.maximum(scales, np.abs(bias) / x.scale / 2**30)
        self._products[node.output] = (
            *self._operand(x),
            constant(whole, np.int8),
            constant(scales),
            constant(np.zeros(len(scales)), np.int8),
            constant(np.rint(bias / x.scale / scales), np.int32),
        )
        self.result.add("QGemm", *self._products[node.output], named=node.output, domain=_CONTRIB)

    def _relu(self, name: str) -> _Bytes:
        """With its zero at byte 0, saturation is the ReLU."""
        high = self._seen[name].max()
        terms = self._terms(name)
        if not terms:
            return self._bytes(self._makers[name].inputs[0], 0, high)
        request, item = (self._seen[term] for term in terms)
        operands = (
            self._bytes(terms[1], item.min(), item.max()),
            # A request's term below this silences the unit, whatever the item.
            self._bytes(terms[0], max(request.min(), -item.max()), request.max()),
        )
        total = _Bytes("", *_grid(0, high))
        inputs = [name for each in operands for name in self._operand(each)]
        added = self.result.add("QLinearAdd", *inputs, *self._operand(total)[1:], domain=_CONTRIB)
        return replace(total, name=added)

    def _bytes(self, name: str, low: float, high: float) -> _Bytes:
        target = _Bytes(name, *_grid(low, high))
        grid = self._operand(target)[1:]
        if name in self._products:
            made = self.result.add("QGemm", *self._products[name], *grid, domain=_CONTRIB)
        else:
            made = self.result.add("QuantizeLinear", name, *grid)
        return replace(target, name=made)

    def _operand(self, x: _Bytes) -> tuple[str, str, str]:
        return x.name, self.result.constant(x.scale), self.result.constant(x.zero, np.uint8)


def _grid(low: float, high: float) -> tuple[float, int]:
    low, high = min(float(low), 0), max(float(high), 0)
    scale = max(high - low, 1e-9) / 255
    return scale, round(-low / scale)
