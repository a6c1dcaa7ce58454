"""Brings a graph to the few forms that the other passes recognise."""

import numpy as np

from widerank.features.contract import Array
from widerank_export.graph.files import Shapes
from widerank_export.graph.graph import Graph, Node


def simplify(graph: Graph, shapes: Shapes) -> Graph:
    """Fold constants, free reshapes from the batch size, and make each linear layer one Gemm."""
    result = graph.emptied()
    for name, value in shapes.constants.items():
        result.constant(value, None, named=name)
    for node in graph.nodes:
        if node.output not in shapes.constants and not _rewrite(result, node, shapes):
            result.nodes.append(node)
    return fold_into_dense(result.trimmed())


def _rewrite(graph: Graph, node: Node, shapes: Shapes) -> bool:
    if not node.inputs or node.output not in shapes.examples:
        return False
    x, *others = node.inputs
    if node.op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        shape = graph.constant([-1, *shapes.examples[node.output].shape[1:]], np.int64)
        graph.add("Reshape", x, shape, named=node.output)
        return True
    matrix = x in shapes.examples and shapes.examples[x].ndim == 2
    if not matrix or not all(name in graph.constants for name in others):
        return False
    values, options = [graph.constants[name] for name in others], node.attributes
    if node.op == "MatMul" and values[0].ndim == 1:
        column = graph.dense(x, values[0][:, None], np.zeros(1))
        graph.add("Reshape", column, graph.constant([-1], np.int64), named=node.output)
    elif node.op in ("MatMul", "Gemm") and values[0].ndim == 2 and not options.get("transA"):
        weight = (values[0].T if options.get("transB") else values[0]) * options.get("alpha", 1)
        bias = values[1] * options.get("beta", 1) if values[1:] else 0
        graph.dense(x, weight, (bias + np.zeros(weight.shape[1])).ravel(), named=node.output)
    elif node.op == "BatchNormalization":
        gain, shift, mean, variance = (value.astype(np.float64) for value in values)
        gain = gain / np.sqrt(variance + options.get("epsilon", 1e-5))
        scaled = graph.add("Mul", x, graph.constant(gain))
        graph.add("Add", scaled, graph.constant(shift - mean * gain), named=node.output)
    else:
        return False
    return True


def constant_operand(graph: Graph, node: Node) -> tuple[str, Array] | None:
    """For a sum or a product of a value and a constant: the value's name, and the constant."""
    if node.op in ("Add", "Mul"):
        for value, constant in (node.inputs, node.inputs[::-1]):
            if constant in graph.constants:
                return value, graph.constants[constant]
    return None


def fold_into_dense(graph: Graph) -> Graph:
    """Merge a scale or a shift, such as batch normalisation's, into the layer before it."""
    result, readers = graph.emptied(), graph.readers()
    layers: dict[str, Node] = {}
    for node in graph.nodes:
        value, constant = constant_operand(graph, node) or ("", np.zeros(0))
        layer = layers.get(value) if len(readers[value]) == 1 else None
        if layer and constant.ndim <= 2 and constant.size in (1, len(result.weights(layer)[1])):
            weight, bias = result.weights(layer)
            if node.op == "Mul":
                weight, bias = weight * constant.ravel(), bias * constant.ravel()
            else:
                bias = bias + constant.ravel()
            result.dense(layer.inputs[0], weight, bias, named=node.output)
        else:
            result.nodes.append(node)
        if result.is_dense(result.nodes[-1]):
            layers[node.output] = result.nodes[-1]
    return result.trimmed()
