"""The last rewrites before the split: the same sums, in the forms that onnxruntime runs fastest.

The other passes would not recognise these forms, so they are made on a copy that is only written.
"""

import math

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from widerank.features.spec import Side
from widerank_export.graph.distribute import add_by_side
from widerank_export.graph.graph import (
    Builder,
    array,
    has_rows,
    inputs_of,
    is_constant,
    is_dense,
    is_mixed,
    operands,
    replace,
    row_shape,
    sides,
    trim,
    weights,
)
from widerank_export.graph.layouts import shaped
from widerank_export.graph.simplify import constant_operand


def choose_kernels(graph: Graph) -> None:
    """For a measured graph."""
    if list(graph.subgraphs()):
        return
    for rule in (_gathered_sum, _dot_product, _one_column):
        for node in reversed(graph):
            output = node.outputs[0]
            in_use = output.uses() or output.is_graph_output()
            is_floats = has_rows(output) and output.dtype is DataType.FLOAT
            applies = in_use and is_floats and is_mixed(output)
            if applies and (faster := rule(Builder(graph, node), node)):
                replace(output, faster)
        trim(graph)


def merge_reshapes(graph: Graph) -> None:
    """A reshape of a reshape needs only the second."""
    for node in graph:
        if node.op_type == "Reshape" and (earlier := inputs_of(operands(node)[0], "Reshape")):
            shape = operands(node)[1]
            if is_constant(shape) and array(shape).all():
                node.replace_input_with(0, earlier[0])
    trim(graph)


def dot_operands(node: Node) -> tuple[Value, Value] | None:
    """If a node is the dot product of a candidate's vector and a request's: those two."""
    x, *axes = operands(node) or [node.outputs[0]]
    if node.op_type != "ReduceSum" or not axes or not is_constant(axes[0]):
        return None
    factors = sorted(inputs_of(x, "Mul"), key=lambda value: Side.ITEM not in sides(value))
    if [Side.ITEM in sides(value) for value in factors if has_rows(value)] != [True, False]:
        return None
    is_vector = row_shape(factors[0]) == row_shape(factors[1]) and len(row_shape(factors[0])) == 1
    return (
        (factors[0], factors[1]) if is_vector and array(axes[0]).tolist() in ([1], [-1]) else None
    )


def is_widened(value: Value) -> bool:
    """Whether a value is int8 made float, which is best done after it has been fetched."""
    return any(source.dtype is DataType.INT8 for source in inputs_of(value, "Cast"))


def _dot_product(build: Builder, node: Node) -> Value | None:
    """As a matrix product, it makes one pass over the candidates' vectors and not three."""
    if not (vectors := dot_operands(node)):
        return None
    (item, request), (width,) = vectors, row_shape(vectors[0])
    if is_widened(item) and (cast := item.producer()):
        row = shaped(build.like(cast, build.reshape(operands(cast)[0], 1, width)), 1, width)
    else:
        row = build.reshape(item, 1, width)
    product = build.add("MatMul", row, build.reshape(request, width, 1))
    return build.reshape(shaped(product, 1, 1), *row_shape(node.outputs[0]))


def _one_column(build: Builder, node: Node) -> Value | None:
    """Transposes a one-unit layer, since onnxruntime pads a right operand to 16 columns."""
    if is_dense(node):
        weight, bias = weights(node)
    elif node.op_type == "MatMul" and is_constant(operands(node)[1]):
        weight, bias = array(operands(node)[1]), np.zeros(1)
    else:
        return None
    if weight.shape[1:] != (1,):
        return None
    x = operands(node)[0]
    rows = x if is_dense(node) else build.add("Reshape", x, build.integers(-1, len(weight)))
    across = build.add("Gemm", build.constant(weight.T), rows, build.constant(bias), transB=1)
    return build.reshape(across, *row_shape(node.outputs[0]))


def _gathered_sum(build: Builder, node: Node) -> Value | None:
    """Add up all of a logit's item terms ahead, so that one lookup fetches them."""
    if node.op_type != "Add":
        return None
    shape = row_shape(node.outputs[0])
    terms = _terms(node.outputs[0], math.prod(shape), 1.0, whole=True)
    if sum(sides(value) == {Side.ITEM} for value, _ in terms) < 2:
        return None

    def scaled(value: Value, factor: float) -> Value:
        value = value if row_shape(value) == shape else build.reshape(value, *shape)
        return value if factor == 1 else build.add("Mul", value, build.constant(factor))

    return add_by_side(build, [scaled(*term) for term in terms])[0]


def _terms(
    value: Value, size: int, factor: float, whole: bool = False
) -> list[tuple[Value, float]]:
    """Values of `size` numbers a row, each with a factor, that add up to `factor * value`."""
    node = value.producer()
    if node is None or not is_mixed(value) or not (whole or len(value.uses()) == 1):
        return [(value, factor)]
    parts, inner = operands(node)[: 2 if node.op_type == "Add" else 1], factor
    if node.op_type == "Mul" and (found := constant_operand(node)) and found[1].size == 1:
        parts, inner = [found[0]], factor * found[1].item()
    elif node.op_type not in ("Add", "Identity", "Reshape"):
        return [(value, factor)]
    if all(has_rows(x) and not is_constant(x) and math.prod(row_shape(x)) == size for x in parts):
        return [term for part in parts for term in _terms(part, size, inner)]
    return [(value, factor)]
