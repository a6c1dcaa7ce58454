"""Finds a graph's hidden layers: the places where units can be rescaled or removed."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Graph, Node, Value

from widerank.features.contract import Array
from widerank_export.graph.graph import is_dense, operands, weights

BLOCK = 16
"""Matrix kernels work on this many columns at once, so fewer would save nothing."""
SLOPE_ROWS = 3000


@dataclass(frozen=True)
class Layer:
    """A ReLU of a sum of dense nodes, which only dense nodes read."""

    output: Value
    producers: list[Node]
    consumers: list[Node]


def hidden_layers(graph: Graph) -> list[Layer]:
    layers = []
    for node in graph:
        output = node.outputs[0]
        if node.op_type == "Relu" and output.uses() and not output.is_graph_output():
            terms, consumers = _terms(operands(node)[0]), list(output.consumers())
            if all(map(is_dense, [*terms, *consumers])):
                producers = [term for term in terms if term is not None]
                if len({len(weights(producer)[1]) for producer in producers}) == 1:
                    layers.append(Layer(output, producers, consumers))
    return layers


def _terms(value: Value) -> list[Node | None]:
    """The nodes whose outputs add up to a value. None stands for one that is used elsewhere too."""
    node = value.producer() if len(value.uses()) == 1 and not value.is_graph_output() else None
    if node is not None and node.op_type in ("Add", "Identity"):
        return [term for operand in operands(node) for term in _terms(operand)]
    return [node]


def unit_slopes(layer: Layer, slopes: dict[Node, Array]) -> Array:
    """How the logit moves with each of a layer's units: [sample rows, units].

    `slopes` has the same for the outputs of later layers' producers.
    Where a consumer feeds no hidden layer, as the head does, its outputs all count alike.
    """
    random = np.random.default_rng(0)
    total = np.zeros(1, np.float32)
    for consumer in layer.consumers:
        weight = weights(consumer)[0]
        signs = random.choice(np.array([-1, 1], np.float32), (SLOPE_ROWS, weight.shape[1]))
        total = total + slopes.get(consumer, signs) @ weight.T
    return total


def whole_blocks(units: int) -> int:
    """Round up to a multiple of `BLOCK`."""
    return max(BLOCK, -(-units // BLOCK) * BLOCK)
