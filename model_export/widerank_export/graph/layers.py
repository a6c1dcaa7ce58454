"""Finds a graph's hidden layers: the places where units can be rescaled or removed."""

from dataclasses import dataclass

from widerank_export.graph.graph import Graph, Node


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
