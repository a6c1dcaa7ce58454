"""Finds a graph's hidden layers: the places where units can be rescaled or removed."""

from dataclasses import dataclass

import numpy as np

from widerank.features.contract import Array
from widerank_export.graph.graph import Graph, Node

BLOCK = 16
"""Matrix kernels work on this many columns at once, so fewer would save nothing."""
SLOPE_ROWS = 3000


@dataclass(frozen=True)
class Layer:
    """A ReLU of a sum of dense nodes, which only dense nodes read."""

    relu: Node
    makers: list[Node]
    readers: list[Node]


def hidden_layers(graph: Graph) -> list[Layer]:
    makers, readers = graph.makers(), graph.readers()

    def terms(name: str) -> list[Node | None]:
        node = makers.get(name) if len(readers[name]) == 1 else None
        if node and node.op in ("Add", "Identity"):
            return [term for each in node.inputs for term in terms(each)]
        return [node]

    layers = []
    for node in graph.nodes:
        if node.op == "Relu" and readers[node.output]:
            sources = terms(node.inputs[0])
            if all(map(graph.is_dense, [*sources, *readers[node.output]])):
                dense = list(filter(None, sources))
                if len({len(graph.weights(each)[1]) for each in dense}) == 1:
                    layers.append(Layer(node, dense, readers[node.output]))
    return layers


def unit_slopes(graph: Graph, layer: Layer, slopes: dict[Node, Array]) -> Array:
    """How the logit moves with each of a layer's units: [sample rows, units].

    `slopes` has the same for the outputs of later layers' makers.
    Where a reader feeds no hidden layer, as the head does, its outputs all count alike.
    """
    random = np.random.default_rng(0)
    total = np.zeros(1, np.float32)
    for reader in layer.readers:
        weight = graph.weights(reader)[0]
        signs = random.choice(np.array([-1, 1], np.float32), (SLOPE_ROWS, weight.shape[1]))
        total = total + slopes.get(reader, signs) @ weight.T
    return total


def whole_blocks(units: int) -> int:
    return max(BLOCK, -(-units // BLOCK) * BLOCK)
