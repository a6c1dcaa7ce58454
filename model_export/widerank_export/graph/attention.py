"""Turns attention of a candidate over a request's history into two matrix products.

DIN's first layer reads `[q, h, q - h, q * h]` for the candidate's vector `q` and each vector `h` of
the history. For a given history that is linear in `q`. So the request makes one matrix, and each
candidate is multiplied by it, with nothing copied for each place in the history.
"""

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from widerank.features.contract import Array
from widerank.features.spec import Side
from widerank_export.graph.graph import (
    Builder,
    array,
    has_rows,
    inputs_of,
    is_constant,
    is_mixed,
    operands,
    replace,
    row_shape,
    sides,
    trim,
)
from widerank_export.graph.layouts import flat
from widerank_export.graph.simplify import constant_operand


def share_history(graph: Graph) -> None:
    """For a measured graph that has been through `simplify`."""
    for node in graph:
        output, build = node.outputs[0], Builder(graph, node)
        if not (is_mixed(output) and has_rows(output) and output.dtype is DataType.FLOAT):
            continue
        if shared := _first_layer(build, node) or _weighted_sum(build, node):
            replace(output, shared)
    trim(graph)


def _first_layer(build: Builder, node: Node) -> Value | None:
    biased = constant_operand(node) if node.op_type == "Add" else None
    product, bias = biased or (node.outputs[0], np.zeros(1))
    if not biased and any(
        use.op_type == "Add" and constant_operand(use) for use in product.consumers()
    ):
        return None  # It is done together with its bias.
    x, *weight = inputs_of(product, "MatMul") or [product]
    if not (weight and is_constant(weight[0]) and array(weight[0]).ndim == 2 and bias.ndim < 2):
        return None
    parts = inputs_of(x, "Concat")
    if not parts or not all(has_rows(part) and len(row_shape(part)) == 2 for part in parts):
        return None
    if {row_shape(part) for part in parts} != {(row_shape(x)[0], row_shape(x)[1] // len(parts))}:
        return None
    if not (found := _coefficients(parts, np.split(array(weight[0]), len(parts)))):
        return None
    query, history, (of_query, of_history, of_product) = found
    (length, width), units = row_shape(history), of_query.shape[1]

    # [rows, width + 1, length, units]: the last row of the matrix multiplies a constant 1.
    across = build.reshape(build.add("Transpose", history, perm=[0, 2, 1]), width, length, 1)
    slopes = build.add("Mul", across, build.constant(of_product[:, None]))
    slopes = build.add("Add", slopes, build.constant(of_query[:, None]))
    level = build.add("MatMul", history, build.constant(of_history))
    level = build.reshape(build.add("Add", level, build.constant(bias)), 1, length, units)
    matrix = build.reshape(build.add("Concat", slopes, level, axis=1), width + 1, length * units)
    with_one = build.add("Pad", flat(build, query), build.integers(0, 0, 0, 1), build.constant(1))
    return build.reshape(
        build.add("MatMul", build.reshape(with_one, 1, width + 1), matrix), length, units
    )


def _coefficients(parts: list[Value], blocks: list[Array]) -> tuple[Value, Value, Array] | None:
    """The query, the history, and the weights of `q`, of `h` and of `q * h` in the layer."""
    queries, histories = set[Value](), set[Value]()
    weights = np.zeros((3, *blocks[0].shape))

    def kind(value: Value) -> int | None:
        source = (inputs_of(value, "Expand") or [value])[0]
        if has_rows(source) and row_shape(source) == (1, row_shape(parts[0])[1]):
            queries.add(source)
            return 0 if Side.ITEM in sides(source) else None
        histories.add(value)
        is_whole = has_rows(value) and row_shape(value) == row_shape(parts[0])
        return 1 if is_whole and Side.ITEM not in sides(value) else None

    for part, block in zip(parts, blocks, strict=True):
        node = part.producer() if is_mixed(part) else None
        op = node.op_type if node and node.op_type in ("Add", "Sub", "Mul") else None
        kinds = list(map(kind, operands(node) if node and op else [part]))
        if None in kinds or (op and set(kinds) != {0, 1}):
            return None
        weights[2 if op == "Mul" else kinds[0]] += block
        if op in ("Add", "Sub"):
            weights[kinds[1]] += block if op == "Add" else -block
    if len(queries) == len(histories) == 1:
        return queries.pop(), histories.pop(), weights
    return None


def _weighted_sum(build: Builder, node: Node) -> Value | None:
    """The history's vectors, each times the candidate's weight for it, added up."""
    x, *axes = operands(node)
    if node.op_type != "ReduceSum" or [is_constant(v) and array(v).tolist() for v in axes] != [[1]]:
        return None
    factors = inputs_of(x, "Mul")
    if not (factors and all(has_rows(v) and len(row_shape(v)) == 2 for v in factors)):
        return None
    for weights, history in (factors, factors[::-1]):
        length = row_shape(history)[0]
        if row_shape(weights) == (length, 1) and Side.ITEM not in sides(history):
            total = build.add("MatMul", build.reshape(weights, 1, length), history)
            return build.reshape(total, *row_shape(node.outputs[0]))
    return None
