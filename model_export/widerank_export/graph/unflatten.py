"""Gives back their rows to values that a model flattened, as in `x.view(-1, width)`.

Attention over a history often runs its layers on [rows × length, width]. The passes can only
follow values that have one row for each input row, so those become [rows, length, width].
"""

from onnx_ir import Graph, Node, Value

from widerank_export.graph.graph import (
    ELEMENTWISE,
    Builder,
    array,
    has_rows,
    is_constant,
    operands,
    replace,
    row_shape,
    trim,
    unflattened_shape,
)
from widerank_export.graph.layouts import RESHAPING, shaped
from widerank_export.graph.simplify import linear_weights, normalised


def unflatten(graph: Graph) -> None:
    """For a measured graph. Where the work in between has an unknown form, it stays as it is."""
    twins: dict[Value, Value] = {}
    for node in graph:
        build, output, inputs = Builder(graph, node), node.outputs[0], operands(node)
        shape = unflattened_shape(output)
        if node.op_type in RESHAPING:
            source = twins.get(inputs[0], inputs[0])
            if shape and has_rows(source):
                twins[output] = build.reshape(source, *shape)
            elif has_rows(output) and inputs[0] in twins:
                replace(output, build.reshape(source, *row_shape(output)))
            continue
        follows = all(x in twins or is_constant(x) for x in inputs)
        inputs = [twins.get(x, x) for x in inputs]
        if shape and follows and (twin := _with_rows(build, node, inputs, len(shape))):
            twins[output] = shaped(twin, *shape)
    trim(graph)


def _with_rows(build: Builder, node: Node, inputs: list[Value], rank: int) -> Value | None:
    """`rank` is that of the node's output, which has one axis fewer than its twin."""
    op, (x, *others) = node.op_type, inputs
    if op in ELEMENTWISE:
        alike = all(is_constant(value) or len(row_shape(value)) == rank for value in inputs)
        return build.like(node, *inputs) if alike else None
    if is_constant(x) or not all(map(is_constant, others)) or len(row_shape(x)) != 2:
        return None
    if layer := linear_weights(node):
        return build.add(
            "Add", build.add("MatMul", x, build.constant(layer[0])), build.constant(layer[1])
        )
    if op == "BatchNormalization":
        return normalised(build, node, x)
    if op in ("ReduceMean", "ReduceSum") and others and array(others[0]).tolist() in ([1], [-1]):
        return build.like(node, x, build.integers(-1))
    return None
