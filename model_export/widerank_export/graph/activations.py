"""Shortens activations that a model spells out step by step, such as DIN's Dice.

Each step is a pass over memory, which on a long history costs more than the layer before it.
"""

import math

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from widerank_export.graph.graph import (
    Builder,
    array,
    has_rows,
    inputs_of,
    is_constant,
    operands,
    replace,
    row_shape,
    trim,
)
from widerank_export.graph.simplify import constant_operand


def shorten_activations(graph: Graph) -> None:
    """For a measured graph that has been through `simplify`."""
    for node in graph:
        output, build = node.outputs[0], Builder(graph, node)
        if not has_rows(output) or output.dtype is not DataType.FLOAT:
            continue
        if shorter := _layer_norm(build, node) or _leaky_gate(build, node):
            replace(output, shorter)
    trim(graph)


def _layer_norm(build: Builder, node: Node) -> Value | None:
    """`c / sqrt(a · sum(c²) + b)`, where `c` is `x` less the mean of its last axis."""
    if node.op_type != "Div":
        return None
    centred, root = operands(node)
    difference, variance = inputs_of(centred, "Sub"), inputs_of(_unshaped(root), "Sqrt")
    if not (difference and variance and has_rows(x := difference[0]) and row_shape(x)):
        return None
    *outer, width = row_shape(x)
    if any(not has_rows(v) or row_shape(v) != (*outer, 1) for v in (difference[1], root)):
        return None
    if _reduced(_unshaped(difference[1]), "ReduceMean") is not x:
        return None
    # The variance is `scale * value + shift`, or `scale * sum(value) + shift` once it is summed.
    value, scale, shift, summed = _unshaped(variance[0]), 1.0, 0.0, False
    while inputs_of(value, "Mul") != [centred, centred]:
        step = value.producer()
        constant = constant_operand(step) if step and step.op_type == "Add" else None
        if constant and constant[1].size == 1:
            value, addend = constant
            shift += scale * addend.item() * (width if summed else 1)
        elif not summed and (inner := _reduced(_unshaped(value), "ReduceSum")):
            value, summed = inner, True
        elif not summed and (inner := _reduced(_unshaped(value), "ReduceMean")):
            value, scale, summed = inner, scale / width, True
        else:
            return None
    if not summed:
        return None
    gain = build.constant(np.full(width, (scale * width) ** -0.5))
    return build.add("LayerNormalization", x, gain, epsilon=shift / (scale * width))


def _unshaped(value: Value) -> Value:
    return (inputs_of(value, "Reshape") or [value])[0]


def _reduced(value: Value, op: str) -> Value | None:
    """What a value reduces along its last axis."""
    x, *axes = inputs_of(value, op) or [value]
    if axes and has_rows(x) and is_constant(axes[0]):
        return x if array(axes[0]).tolist() in ([-1], [len(row_shape(x))]) else None
    return None


def _leaky_gate(build: Builder, node: Node) -> Value | None:
    """`p·x + (1 - p)·α·x` is `x·((1 - α)·p + α)`."""
    if node.op_type != "Add":
        return None
    for passed, leaked in (operands(node), operands(node)[::-1]):
        pair, factors = inputs_of(passed, "Mul"), _factors(leaked, set(inputs_of(passed, "Mul")))
        variables = [factor for factor in factors if not is_constant(factor)]
        for x, gate in (pair, pair[::-1]) if pair and len(variables) == 2 else ():
            rest = [inputs_of(factor, "Sub") for factor in variables if factor is not x]
            if len(rest) == 1 and rest[0][1:] == [gate] and _is_one(rest[0][0]):
                leak = math.prod(array(factor) for factor in factors if is_constant(factor))
                mixed = build.add("Mul", gate, build.constant(1 - leak))
                return build.add("Mul", x, build.add("Add", mixed, build.constant(leak)))
    return None


def _factors(value: Value, whole: set[Value]) -> list[Value]:
    inputs = [] if value in whole else inputs_of(value, "Mul")
    return [factor for x in inputs for factor in _factors(x, whole)] or [value]


def _is_one(value: Value) -> bool:
    return is_constant(value) and array(value).size == 1 and array(value).item() == 1
