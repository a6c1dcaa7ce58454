"""Finds the layers of ReLUs, whose units can be rescaled and need no node of their own in int8."""

from dataclasses import dataclass

from onnx_ir import Graph, Node, Value

from widerank_export.graph.graph import is_dense, operands, weights


@dataclass(frozen=True)
class Rectified:
    """A ReLU of a sum of dense nodes, which only dense nodes read."""

    output: Value
    producers: list[Node]
    consumers: list[Node]


def rectified_layers(graph: Graph) -> list[Rectified]:
    layers = []
    for node in graph:
        output = node.outputs[0]
        if node.op_type == "Relu" and output.uses() and not output.is_graph_output():
            terms, consumers = _terms(operands(node)[0]), list(output.consumers())
            if all(map(is_dense, [*terms, *consumers])):
                producers = [term for term in terms if term is not None]
                if len({len(weights(producer)[1]) for producer in producers}) == 1:
                    layers.append(Rectified(output, producers, consumers))
    return layers


def _terms(value: Value) -> list[Node | None]:
    """The nodes whose outputs add up to a value. None stands for one that is used elsewhere too."""
    node = value.producer() if len(value.uses()) == 1 and not value.is_graph_output() else None
    if node is not None and node.op_type in ("Add", "Identity"):
        return [term for operand in operands(node) for term in _terms(operand)]
    return [node]
