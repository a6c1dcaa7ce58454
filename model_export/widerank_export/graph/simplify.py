"""Brings a measured graph to the few forms that the other passes recognise."""

import math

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
from widerank_export.graph.layouts import flat, plainer_layout, reshaped, shaped


def simplify(graph: Graph) -> None:
    """Fold constants, free reshapes from the batch size, and make each linear layer one Gemm."""
    for node in graph:
        build = Builder(graph, node)
        for output in filter(is_constant, node.outputs):
            replace(output, build.constant(array(output), None))
        if not all(map(has_rows, node.outputs)):
            continue
        arithmetic = _simpler(build, node)
        simpler = [arithmetic] if arithmetic else plainer_layout(build, node) or []
        for output, new in zip(node.outputs, simpler, strict=False):
            replace(output, new)
    fold_into_dense(graph)


def _simpler(build: Builder, node: Node) -> Value | None:
    op, (x, *others), shape = node.op_type, operands(node), row_shape(node.outputs[0])
    if op == "MatMul" and is_constant(x) and array(x).ndim == 2 and has_rows(others[0]):
        # A layer written as `W @ x`, on column vectors.
        if row_shape(others[0])[1:] != (1,) or others[0].dtype is not DataType.FLOAT:
            return None
        layer = build.dense(flat(build, others[0]), array(x).T, np.zeros(len(array(x))))
        return build.reshape(shaped(layer, shape[0]), *shape)
    if not has_rows(x) or x.dtype is not DataType.FLOAT or not all(map(is_constant, others)):
        return None
    if op == "Cast" and node.outputs[0].dtype is DataType.FLOAT:
        return x
    if op == "Pow" and array(others[0]).tolist() in (2, [2]):
        base = flat(build, x) if shape[:-1] == (1,) else x
        return reshaped(build, shaped(build.add("Mul", base, base), *row_shape(base)), *shape)
    if op == "BatchNormalization" and len(shape) == 1:
        return normalised(build, node, x)
    is_vector = row_shape(x) and math.prod(row_shape(x)[:-1]) == 1
    if is_vector and (found := linear_weights(node)):
        layer = shaped(build.dense(flat(build, x), *found), len(found[1]))
        return reshaped(build, layer, *shape)
    return None


def linear_weights(node: Node) -> tuple[Array, Array] | None:
    """The weight and the bias of a MatMul or a Gemm whose inputs after the first are constants."""
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    if node.op_type not in ("MatMul", "Gemm") or options.get("transA"):
        return None
    weight, *bias = map(array, operands(node)[1:])
    if weight.ndim > 2 or weight.dtype != np.float32:
        return None
    weight = weight.reshape(len(weight), -1)
    weight = (weight.T if options.get("transB") else weight) * options.get("alpha", 1)
    shift = bias[0] * options.get("beta", 1) if bias else 0
    return weight, (shift + np.zeros(weight.shape[1])).ravel()


def normalised(build: Builder, node: Node, x: Value) -> Value:
    """A BatchNormalization of the last axis of `x`, as a scale and a shift."""
    gain, shift, mean, variance = (array(v).astype(np.float64) for v in operands(node)[1:])
    gain = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    scaled = build.add("Mul", x, build.constant(gain))
    return build.add("Add", scaled, build.constant(shift - mean * gain))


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
