"""Cuts a graph into three, by what each node depends on: the request, the item, or both."""

import math

import numpy as np
from onnx_ir import Graph, Node, Shape, Value
from onnx_ir.convenience import extract

from widerank.features.contract import OUTPUT, Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import PARTS, SLOTS, part_path
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import (
    Builder,
    Sides,
    has_rows,
    is_constant,
    is_mixed,
    new_input,
    operands,
    replace,
    row_shape,
    sides,
    trim,
)
from widerank_export.graph.kernels import choose_kernels, is_widened, merge_reshapes

_BROADCASTING = {
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Min", "Mul", "Or", "Pow", "QLinearAdd", "Sub", "Sum", "Where"),
}


def write_split(folder: GraphFolder, name: str, graph: Graph, rows: Rows) -> None:
    """Write the three graphs that `widerank.runtime.graphs.Graphs` runs. `graph` is not changed."""
    graph = graph.clone()
    folder.measure(graph, rows)
    choose_kernels(graph)
    _join_outputs(graph)
    folder.measure(graph, rows)
    _broadcast(graph)
    merge_reshapes(graph)
    folder.measure(graph, rows)
    # Only a value with a row for each input row can be cached by item, or shared by candidates.
    values = (*graph.inputs, *(value for node in graph for value in node.outputs))
    one_sided = [x for x in values if has_rows(x) and not (is_mixed(x) or x.is_graph_output())]
    one_sided = [x for x in one_sided if not is_widened(x)]
    pair = extract(graph, [*one_sided, *filter(is_mixed, graph.inputs)], graph.outputs)
    given = list(filter(is_mixed, pair.inputs))
    crossing = [value for value in pair.inputs if value.uses() and value not in given]
    request_path, item_path, pair_path = (part_path(folder.path, name, part) for part in PARTS)
    for path, is_item in ((request_path, False), (item_path, True)):
        if outputs := [str(x.name) for x in crossing if (Side.ITEM in sides(x)) == is_item]:
            inputs = [
                x for x in one_sided if x.is_graph_input() and (Side.ITEM in sides(x)) == is_item
            ]
            folder.write(path, extract(graph, inputs, outputs))
    build, slots = Builder(pair, pair[0]), new_input(SLOTS, np.zeros(1, np.int32), Side.ITEM)
    pair.inputs.append(slots)
    for value in crossing:
        if Side.ITEM in sides(value):
            uses, picked = value.uses(), build.add("Gather", value, slots, axis=0)
            for node, index in uses:
                node.replace_input_with(index, picked)
    folder.write(pair_path, extract(pair, [*crossing, *given, slots], pair.outputs))


def _join_outputs(graph: Graph) -> None:
    """Give a graph the one output that is served. Several outputs become its columns."""
    build, outputs = Builder(graph), list(graph.outputs)
    if outputs[1:]:
        columns = [build.reshape(output, math.prod(row_shape(output))) for output in outputs]
        logit = build.add("Concat", *columns, axis=1)
        logit.shape = Shape([None, sum(row_shape(column)[0] for column in columns)])
    else:
        logit = build.add("Identity", *outputs)
        logit.shape = outputs[0].shape
    logit.name = OUTPUT
    graph.outputs.clear()
    graph.outputs.append(logit)


def _row_sides(graph: Graph) -> dict[Value, Sides]:
    """For each value that depends on an input, the sides that decide how many rows it has.

    It has as many as the longest of them. A value with no row for each input row, such as a
    shape or a flattened batch, cannot be repeated later. So all the nodes that are linked by
    such values must run on the same number of rows. In a graph with a loop, every node must.
    """
    outputs = [value for node in graph for value in node.outputs if sides(value)]
    found = {value: sides(value) - {Side.PAIR} for value in (*graph.inputs, *outputs)}
    if list(graph.subgraphs()):
        return found | dict.fromkeys(outputs, frozenset[Side]().union(*found.values()))
    while True:
        before = dict(found)
        for node in graph:
            values = [value for value in (*operands(node), *node.outputs) if value in found]
            linked = [value for value in values if value in node.outputs or not has_rows(value)]
            found |= dict.fromkeys(linked, frozenset[Side]().union(*map(found.__getitem__, values)))
        if found == before:
            return found


def _broadcast(graph: Graph) -> None:
    """Let a side have one row while another has many, by repeating it only where it must be."""
    row_sides = _row_sides(graph)
    start = Builder(graph, graph[0])
    # The pair graph counts a side's rows on one column, so that no whole input is passed to it.
    first_columns = [start.columns(value, 0, 1) for value in graph.inputs]

    repeated: dict[tuple[Value, Sides], Value] = {}

    def repeat(build: Builder, value: Value, wanted: Sides) -> Value:
        missing = wanted - row_sides[value]
        counts = [build.add("Shape", x, end=1) for x in first_columns if sides(x) <= missing]
        ones = build.integers(*[1] * len(row_shape(value)))
        shape = build.add("Concat", build.add("Max", *counts), ones, axis=0)
        return build.add("Expand", value, shape)

    for node in graph:
        wanted = row_sides.get(node.outputs[0])
        if not wanted or _broadcasts_itself(node, row_sides):
            continue
        if _has_shared_matrix(node, row_sides):
            row_sides[_multiply_at_once(Builder(graph, node), node)] = wanted
            continue
        for index, value in enumerate(node.inputs):
            if value and has_rows(value) and not wanted <= row_sides[value]:
                if (value, wanted) not in repeated:
                    repeated[value, wanted] = repeat(Builder(graph, node), value, wanted)
                node.replace_input_with(index, repeated[value, wanted])
    trim(graph)


def _has_shared_matrix(node: Node, row_sides: dict[Value, Sides]) -> bool:
    """Whether each candidate's matrix is multiplied by the request's, as in attention."""
    if node.op_type != "MatMul" or any(
        len(x.shape or ()) != 3 or is_constant(x) for x in operands(node)
    ):
        return False
    left, right = (row_sides[value] for value in operands(node))
    return Side.ITEM in left and Side.ITEM not in right


def _multiply_at_once(build: Builder, product: Node) -> Value:
    """Stack the candidates that share a matrix, so that there is one product and not one each."""
    (left, right), (output,) = operands(product), product.outputs
    requests = build.add("Min", *(build.add("Shape", x, end=1) for x in (left, right)))
    shape = build.add("Concat", requests, build.integers(-1, row_shape(left)[-1]), axis=0)
    stacked = build.add("MatMul", build.add("Reshape", left, shape), right)
    replace(output, unstacked := build.reshape(stacked, *row_shape(output)))
    return unstacked


def _broadcasts_itself(node: Node, row_sides: dict[Value, Sides]) -> bool:
    """Whether ONNX's own broadcasting gives a node's output all the rows that it should have."""
    inputs, output = [x for x in operands(node) if x in row_sides], node.outputs[0]
    ranks = {len(value.shape or ()) for value in (*inputs, output)}
    covered = frozenset[Side]().union(*(row_sides[value] for value in inputs))
    return node.op_type in _BROADCASTING and len(ranks) == 1 and covered == row_sides[output]
