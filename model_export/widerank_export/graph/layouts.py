"""The rules of `simplify` for operators that only pick or arrange values."""

import math

import numpy as np
from onnx_ir import Node, Shape, Value

from widerank_export.graph.graph import (
    ELEMENTWISE,
    Builder,
    array,
    has_rows,
    is_constant,
    operands,
    row_shape,
    variable_operands,
)

RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


def reshaped(build: Builder, x: Value, *shape: int) -> Value:
    """`x` with this shape for each row. It undoes an earlier reshape, and adds none if it can."""
    node = x.producer()
    if node and node.op_type == "Reshape" and has_rows(source := operands(node)[0]):
        x = source
    return x if has_rows(x) and row_shape(x) == shape else build.reshape(x, *shape)


def flat(build: Builder, x: Value) -> Value:
    return reshaped(build, x, math.prod(row_shape(x)))


def sliced(build: Builder, x: Value, span: range) -> Value:
    """Part of the first axis after the rows."""
    length, *rest = row_shape(x)
    return (
        x
        if len(span) == length
        else shaped(build.columns(x, span.start, span.stop), len(span), *rest)
    )


def shaped(value: Value, *shape: int) -> Value:
    """Record the shape of a new value's rows."""
    value.shape = Shape([None, *shape])
    return value


def slice_span(node: Node) -> range | None:
    """What a Slice takes of the first axis after the rows, if that is all that it cuts."""
    x, *bounds = operands(node)
    if node.op_type != "Slice" or None in node.inputs or not all(map(is_constant, bounds)):
        return None
    starts, stops, *more = (array(value).tolist() for value in bounds)
    axes, steps = more[0] if more else range(len(starts)), more[1] if more[1:] else [1]
    if not has_rows(x) or set(steps) != {1} or row_shape(x)[1:] != row_shape(node.outputs[0])[1:]:
        return None
    cuts = {
        axis % (len(row_shape(x)) + 1): cut for axis, *cut in zip(axes, starts, stops, strict=True)
    }
    return range(row_shape(x)[0])[slice(*cuts.get(1, [None]))] if row_shape(x) else None


def plainer_layout(build: Builder, node: Node) -> list[Value] | None:
    """Replacements for the outputs of a node, all of which have rows."""
    op, inputs, output = node.op_type, operands(node), node.outputs[0]
    if op in RESHAPING:
        return [reshaped(build, inputs[0], *row_shape(output))]
    if op in ("Expand", "ConstantOfShape"):
        return [_expanded(build, node)]
    if not all(has_rows(x) or is_constant(x) for x in inputs):
        return None
    if op in ("Gather", "Split") and has_rows(inputs[0]) and all(map(is_constant, inputs[1:])):
        return _as_slices(build, node)
    if (span := slice_span(node)) is not None:
        return [sliced(build, inputs[0], span)]
    matrix = _on_matrices(build, node)
    return [reshaped(build, matrix, *row_shape(output))] if matrix else None


def _expanded(build: Builder, node: Node) -> Value:
    """Takes its rows from one side, and not from the shape of a value that has both."""
    shape = row_shape(node.outputs[0])
    if node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        x = build.constant(fill.numpy() if fill else np.float32(0), None)
    else:
        x = operands(node)[0]
    if has_rows(x) and len(row_shape(x)) == len(shape):
        return build.add("Expand", x, build.integers(1, *shape))
    if not is_constant(x):
        return node.outputs[0]
    rows = build.add("Shape", build.graph.inputs[0], end=1)
    return build.add("Expand", x, build.add("Concat", rows, build.integers(*shape), axis=0))


def _as_slices(build: Builder, node: Node) -> list[Value] | None:
    x, *others = operands(node)
    if not row_shape(x) or node.attributes.get_int("axis", 0) not in (1, -len(row_shape(x))):
        return None
    if node.op_type == "Split":
        stops = np.cumsum([row_shape(output)[0] for output in node.outputs]).tolist()
        return [sliced(build, x, range(*ends)) for ends in zip([0, *stops], stops, strict=False)]
    places = array(others[0]).ravel() % row_shape(x)[0]
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    parts = [sliced(build, x, range(run[0], run[-1] + 1)) for run in runs if len(run)]
    if not parts:
        return None
    picked = build.concat(parts)
    return [reshaped(build, picked, *row_shape(node.outputs[0]))]


def _on_matrices(build: Builder, node: Node) -> Value | None:
    """The same work without axes of length 1, as in [rows, 1, n], which hide it from the passes."""
    op, inputs, shape = node.op_type, operands(node), row_shape(node.outputs[0])
    variables = variable_operands(node)
    if not all(len(row_shape(x)) > 1 and _is_vector(row_shape(x)) for x in variables):
        return None
    if op == "ReduceSum" and math.prod(shape) == 1:
        return shaped(build.add(op, flat(build, inputs[0]), build.integers(1)), 1)
    if not _is_vector(shape):
        return None
    if op == "Concat" and variables == inputs:
        matrix = build.add(op, *(flat(build, x) for x in inputs), axis=1)
    elif op in ELEMENTWISE:
        rows = (build.constant(_row(x), None) if is_constant(x) else flat(build, x) for x in inputs)
        matrix = build.like(node, *rows)
    else:
        return None
    matrix.type = node.outputs[0].type
    return shaped(matrix, math.prod(shape))


def _row(constant: Value) -> np.typing.NDArray[np.generic]:
    return array(constant).ravel() if array(constant).ndim else array(constant)


def _is_vector(shape: tuple[int, ...]) -> bool:
    return sum(length != 1 for length in shape) <= 1
