"""A model of onnxruntime's time for one request of 500 candidates, in microseconds.

It is fitted to one core of a recent x86 server. Unlike a timing, it is the same in every run, so
the same log gives the same version.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, prod

from onnx_ir import Graph, Node

from widerank.features.spec import Side
from widerank_export.graph.compress.layers import Layer, per_candidate
from widerank_export.graph.graph import array, has_rows, is_dense, operands, row_shape, sides
from widerank_export.graph.layouts import RESHAPING
from widerank_export.graph.tuning.network import is_linear

BLOCK = 16
"""Matrix kernels work on this many columns at once, so fewer would save nothing."""

_CANDIDATES = 500
# One multiplication; and reading one of the product's inputs, and writing one of its outputs.
_INT8, _FLOAT = (1.7e-6, 0.8e-4, 3.2e-4), (8e-6, 0.3e-4, 0.6e-4)
_VALUE = 1.2e-4  # Any other node's writing of one number.
_SLOWER = {
    "Add": 2.5,
    "LayerNormalization": 5,
    "Sigmoid": 2,
    "Softmax": 5,
    "Tanh": 2,
    "Erf": 3,
    "Gelu": 4,
}
_NODE = 3.0
_REQUEST_WEIGHT = 3e-5  # With one row, the time goes to fetching the weights.
_INLINE_SHARE = 0.1  # Of requests, those whose items are computed on demand.


@dataclass(frozen=True)
class CutPlan:
    """The units that each layer keeps, and each node's rank. What is not listed is not cut."""

    widths: dict[Layer, int] = field(default_factory=dict)
    shortcuts: frozenset[Layer] = frozenset()
    ranks: dict[Node, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Linear:
    shape: tuple[int, ...]
    layers: tuple[Layer | None, Layer | None]
    """Those that it reads and writes."""
    rows: float
    """In one request; 0 if it runs once."""
    can_round: bool

    def time(self, inputs: int, outputs: int) -> float:
        if not self.rows:
            return _REQUEST_WEIGHT * inputs * outputs
        kernels = (_INT8, _FLOAT) if self.can_round else (_FLOAT,)
        return _NODE + self.rows * min(_row_time(kernel, inputs, outputs) for kernel in kernels)


def _row_time(kernel: tuple[float, float, float], inputs: int, outputs: int) -> float:
    product, reading, writing = kernel
    return product * inputs * outputs + reading * inputs + writing * outputs


class Cost:
    """Of a measured graph: in int8 wherever that is faster, or else all in floats."""

    def __init__(self, graph: Graph, layers: Sequence[Layer], varying: Side, int8: bool) -> None:
        layer_of = {value: layer for layer in layers for value in layer.values}
        self._linear: dict[Node, _Linear] = {}
        self._others = dict.fromkeys([None, *layers], 0.0)
        for node in graph:
            output = node.outputs[0]
            if not has_rows(output) or node.op_type in RESHAPING:
                continue
            share = 1 if per_candidate(output, varying) else _INLINE_SHARE
            rows = _CANDIDATES * share * (varying in sides(output))
            if is_linear(node):
                x, weight, *_ = operands(node)
                around = layer_of.get(x), layer_of.get(output)
                rows *= prod(row_shape(output)[:-1])
                self._linear[node] = _Linear(
                    array(weight).shape, around, rows, int8 and is_dense(node)
                )
            elif share == 1 and node.op_type != "Relu":  # That is part of the node before it.
                values = rows * prod(row_shape(output)) * _SLOWER.get(node.op_type, 1)
                self._others[layer_of.get(output)] += _VALUE * values

    def __call__(self, plan: CutPlan) -> float:
        total = sum(
            time * (plan.widths[layer] / layer.units if layer in plan.widths else 1)
            for layer, time in self._others.items()
        )
        for node, linear in self._linear.items():
            inputs, outputs = self._shape(node, plan)
            if rank := plan.ranks.get(node):
                total += linear.time(inputs, rank) + linear.time(rank, outputs)
            else:
                total += linear.time(inputs, outputs)
        return total + sum(self._shortcut(layer, plan) for layer in plan.shortcuts)

    def _shortcut(self, layer: Layer, plan: CutPlan) -> float:
        """It cannot start at another hidden layer, which would then have two readers."""
        (reader,), total = layer.consumers, 0.0
        outputs = plan.ranks.get(reader) or self._shape(reader, plan)[1]
        for node in layer.producers:
            linear = self._linear[node]
            if linear.layers[0] and node not in plan.ranks:
                return inf
            total += linear.time(plan.ranks.get(node) or linear.shape[0], outputs)
            total += _NODE + _CANDIDATES * _VALUE * 2 * outputs
        return total

    def _shape(self, node: Node, plan: CutPlan) -> list[int]:
        linear = self._linear[node]
        sizes = zip(linear.layers, linear.shape, strict=True)
        return [plan.widths.get(layer, size) if layer else size for layer, size in sizes]
