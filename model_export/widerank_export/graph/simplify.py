"""Brings a measured graph to the few forms that the other passes recognise."""

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from widerank.features.contract import Array
from widerank_export.graph.graph import (
    Builder,
    array,
    has_rows,
    is_constant,
    is_dense,
    operands,
    replace,
    row_shape,
    trim,
    weights,
)


def simplify(graph: Graph) -> None:
    """Fold constants, free reshapes from the batch size, and make each linear layer one Gemm."""
    for node in graph:
        build = Builder(graph, node)
        for output in filter(is_constant, node.outputs):
            replace(output, build.constant(array(output), None))
        if has_rows(node.outputs[0]) and (simpler := _simpler(build, node)):
            replace(node.outputs[0], simpler)
    fold_into_dense(graph)


def _simpler(build: Builder, node: Node) -> Value | None:
    op, (x, *others) = node.op_type, operands(node)
    if op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        return build.reshape(x, *row_shape(node.outputs[0]))
    matrix = has_rows(x) and len(row_shape(x)) == 1 and x.dtype is DataType.FLOAT
    if not matrix or not all(map(is_constant, others)):
        return None
    values = list(map(array, others))
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    if op == "MatMul" and values[0].ndim == 1:
        return build.reshape(build.dense(x, values[0][:, None], np.zeros(1)))
    if op in ("MatMul", "Gemm") and values[0].ndim == 2 and not options.get("transA"):
        weight = (values[0].T if options.get("transB") else values[0]) * options.get("alpha", 1)
        bias = values[1] * options.get("beta", 1) if values[1:] else 0
        return build.dense(x, weight, (bias + np.zeros(weight.shape[1])).ravel())
    if op == "BatchNormalization":
        gain, shift, mean, variance = (value.astype(np.float64) for value in values)
        gain = gain / np.sqrt(variance + options.get("epsilon", 1e-5))
        scaled = build.add("Mul", x, build.constant(gain))
        return build.add("Add", scaled, build.constant(shift - mean * gain))
    return None


def constant_operand(node: Node) -> tuple[Value, Array] | None:
    """For a sum or a product of a value and a constant: the value, and the constant."""
    if node.op_type in ("Add", "Mul"):
        for value, constant in (operands(node), operands(node)[::-1]):
            if is_constant(constant):
                return value, array(constant)
    return None


def fold_into_dense(graph: Graph) -> None:
    """Merge a scale or a shift, such as batch normalisation's, into the layer before it."""
    trim(graph)
    for node in graph:
        if not (found := constant_operand(node)):
            continue
        value, constant = found
        if not is_dense(layer := value.producer()) or len(value.uses()) > 1:
            continue
        weight, bias = weights(layer)
        if constant.ndim <= 2 and constant.size in (1, len(bias)):
            if node.op_type == "Mul":
                weight, bias = weight * constant.ravel(), bias * constant.ravel()
            else:
                bias = bias + constant.ravel()
            replace(node.outputs[0], Builder(graph, node).dense(operands(layer)[0], weight, bias))
    trim(graph)
