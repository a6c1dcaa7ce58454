"""Static int8 for dense layers.

Every scale is fixed here, from sample rows, so a score never depends on the rest of its batch.
"""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Graph, Node, Value

from widerank.features.contract import Array, Rows
from widerank.features.spec import Side
from widerank_export.graph.compress.cost import BLOCK
from widerank_export.graph.compress.layers import per_candidate
from widerank_export.graph.compress.rectified import rectified_layers
from widerank_export.graph.compress.rounding import round_weights
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import (
    Builder,
    is_dense,
    is_mixed,
    operands,
    replace,
    set_weights,
    sides,
    trim,
    weights,
)

_CONTRIB = "com.microsoft"
_THINNEST = 48
_THINNEST_SAFE = 112  # With fewer units, its rounding errors do not average out.
# The smallest layer worth quantising: a request's (False), and an item's (True). A request has one
# row, on which the two extra nodes take more time than a small layer saves.
_FEWEST_WEIGHTS = {False: 100_000, True: 10_000}
# How far the units' ranges are evened out, from 0 to 1. At 1 every unit would use all 8 bits,
# but the next layer's weights would be uneven, and units that rarely fire would be clipped.
_EVENNESS = 0.8


@dataclass(frozen=True)
class _Bytes:
    """A value as uint8: `scale * (byte - zero)`."""

    value: Value
    scale: float
    zero: int


def quantisable(graph: Graph, varying: Side, everywhere: bool) -> list[Node]:
    """The wide layers that run for each candidate; with `everywhere`, all that would be faster.

    A thin layer is no faster in int8, unless what it reads can then stay in bytes.
    """
    layer_of = {node: layer for layer in rectified_layers(graph) for node in layer.consumers}
    thinnest = _THINNEST if everywhere else _THINNEST_SAFE
    chosen: list[Node] = []
    for node in filter(is_dense, graph):
        (inputs, outputs), output = weights(node)[0].shape, node.outputs[0]
        if per_candidate(output, varying):
            writers = layer_of[node].producers if node in layer_of else ()
            reads_bytes = any(writer in chosen or _is_of_item(writer) for writer in writers)
            reads_bytes &= inputs >= 2 * _THINNEST
            gains = min(inputs, outputs) >= (BLOCK if reads_bytes else thinnest)
        else:
            is_large = inputs * outputs >= _FEWEST_WEIGHTS[varying in sides(output)]
            gains = everywhere and is_large and min(inputs, outputs) >= _THINNEST_SAFE
        if gains:
            chosen.append(node)
    return chosen


def _is_of_item(node: Node) -> bool:
    return sides(node.outputs[0]) == {Side.ITEM}


def quantise(graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> None:
    _even_out(graph, chosen, folder, rows)
    quantiser = _Quantiser(graph, chosen, folder, rows)
    # All are built before any is swapped in, because the samples are those of the float values.
    for node, quantised in [(node, quantiser.dense(node)) for node in chosen]:
        replace(node.outputs[0], quantised)
    trim(graph)


def _spread(ranges: Array) -> Array:
    """What to divide each column by, to bring their ranges closer together."""
    evened: Array = np.maximum(ranges, 1e-3 * ranges.max() + 1e-12) ** _EVENNESS
    return evened


def _even_out(graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> None:
    """Give a layer's units similar ranges, so that one scale suits them all.

    A ReLU allows each unit to be rescaled. An item's term is also centred on zero.
    """
    layers = [layer for layer in rectified_layers(graph) if set(layer.consumers) & set(chosen)]
    terms = [node.outputs[0] for layer in layers for node in layer.producers]
    (seen,) = folder.run(graph, [*(layer.output for layer in layers), *terms], rows)
    for layer in layers:
        ranges = seen[layer.output].max(0)
        shifts = {node: np.zeros_like(ranges) for node in layer.producers}
        for node in layer.producers[1:]:
            if sides(term := node.outputs[0]) == {Side.ITEM}:
                low, high = seen[term].min(0), seen[term].max(0)
                shifts[node] -= (low + high) / 2
                shifts[layer.producers[0]] += (low + high) / 2
                ranges = np.maximum(ranges, high - low)
        spread = _spread(ranges)
        for node, shift in shifts.items():
            weight, bias = weights(node)
            set_weights(node, weight / spread, (bias + shift) / spread)
        for node in layer.consumers:
            weight, bias = weights(node)
            set_weights(node, weight * spread[:, None], bias)


class _Quantiser:
    """Adds an integer version in front of each float layer. Whatever ends up unused is trimmed."""

    def __init__(self, graph: Graph, chosen: list[Node], folder: GraphFolder, rows: Rows) -> None:
        self._build = Builder(graph)
        hidden = {layer.output for layer in rectified_layers(graph)}
        self._before_relu = {x.outputs[0]: operands(x)[0] for x in graph if x.outputs[0] in hidden}
        inputs = [operands(node)[0] for node in chosen]
        terms = [term for value in inputs for term in self._terms(value)]
        (self._seen,) = folder.run(graph, [*inputs, *terms], rows)
        self._products: dict[Value, tuple[Value, ...]] = {}
        """For a float layer's output, the inputs of the QGemm that computes it."""

    def _terms(self, value: Value) -> list[Value]:
        """If a hidden layer is the sum of a request's term and an item's: those two."""
        total = self._before_relu[value].producer() if value in self._before_relu else None
        if total is None or total.op_type != "Add" or sides(operands(total)[1]) != {Side.ITEM}:
            return []
        return operands(total) if is_mixed(total.outputs[0]) else []

    def dense(self, node: Node) -> Value:
        """A layer's output, computed in int8. Layers must be given in the graph's order."""
        build = self._build = Builder(self._build.graph, node)
        source, (weight, bias) = operands(node)[0], weights(node)
        values = self._seen[source]
        if source in self._before_relu:
            x = self._relu(source)
        elif source in self._products:
            x = self._bytes(source, values.min(), values.max())
        else:
            spread = _spread(np.abs(values).max(0))
            values, weight = values / spread, weight * spread[:, None]
            evened = build.add("Mul", source, build.constant(1 / spread))
            x = self._bytes(evened, values.min(), values.max())
        whole, scales = round_weights(weight, values)
        # Rounding moves each unit's mean a little; the bias takes that back.
        bias = bias + values.mean(0, dtype=np.float64) @ (weight - whole * scales)
        scales = np.maximum(scales, np.abs(bias) / x.scale / 2**30)
        self._products[node.outputs[0]] = (
            *self._operand(x),
            build.constant(whole, np.int8),
            build.constant(scales),
            build.constant(np.zeros(len(scales)), np.int8),
            build.constant(np.rint(bias / x.scale / scales), np.int32),
        )
        return build.add("QGemm", *self._products[node.outputs[0]], domain=_CONTRIB)

    def _relu(self, value: Value) -> _Bytes:
        """No ReLU node is needed: the range starts at 0, so quantising clips what is negative."""
        high = self._seen[value].max()
        if not (terms := self._terms(value)):
            return self._bytes(self._before_relu[value], 0, high)
        request, item = (self._seen[term] for term in terms)
        item_bytes = self._bytes(terms[1], item.min(), item.max())
        # A request's term below this turns the unit off, whatever the item.
        request_bytes = self._bytes(terms[0], max(request.min(), -item.max()), request.max())
        grid = _grid(0, high)
        inputs = (*self._operand(item_bytes), *self._operand(request_bytes), *self._stored(*grid))
        return _Bytes(self._build.add("QLinearAdd", *inputs, domain=_CONTRIB), *grid)

    def _bytes(self, value: Value, low: float, high: float) -> _Bytes:
        grid = _grid(low, high)
        if value in self._products:
            inputs = (*self._products[value], *self._stored(*grid))
            return _Bytes(self._build.add("QGemm", *inputs, domain=_CONTRIB), *grid)
        return _Bytes(self._build.add("QuantizeLinear", value, *self._stored(*grid)), *grid)

    def _operand(self, x: _Bytes) -> tuple[Value, Value, Value]:
        return x.value, *self._stored(x.scale, x.zero)

    def _stored(self, scale: float, zero: int) -> tuple[Value, Value]:
        return self._build.constant(scale), self._build.constant(zero, np.uint8)


def _grid(low: float, high: float) -> tuple[float, int]:
    """The scale and the zero point with which uint8 covers a range."""
    low, high = min(float(low), 0), max(float(high), 0)
    scale = max(high - low, 1e-9) / 255
    return scale, round(-low / scale)
