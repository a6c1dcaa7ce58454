"""Cuts a graph into three, by what each node depends on: the request, the item, or both."""

from dataclasses import replace

import numpy as np

from widerank.features.contract import OUTPUT, Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import PARTS, SLOTS, part_path
from widerank_export.graph.files import GraphFolder, Shapes
from widerank_export.graph.graph import Graph, Node, Sides, is_mixed

_BROADCASTING = {
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"),
    *("Min", "Mul", "Or", "Pow", "QLinearAdd", "Sub", "Sum", "Where"),
}


def write_split(folder: GraphFolder, name: str, graph: Graph, rows: Rows) -> None:
    """Write the three graphs that `widerank.runtime.graphs.Graphs` runs."""
    graph = _broadcast(graph, folder.shapes(graph, rows))
    examples = folder.shapes(graph, rows).examples
    sides = graph.sides()
    # Only a value with a row for each input row can be cached by item, or shared by candidates.
    apart = {
        value: example
        for value, example in examples.items()
        if value != graph.output and not is_mixed(sides[value])
    }
    per_pair = graph.needed_for([graph.output], given=apart).nodes
    crossing = {value: apart[value] for node in per_pair for value in node.reads if value in apart}
    request = {value: x for value, x in crossing.items() if Side.ITEM not in sides[value]}
    item = {value: x for value, x in crossing.items() if Side.ITEM in sides[value]}
    paths = [part_path(folder.path, name, part) for part in PARTS]
    if request:
        folder.write(paths[0], graph, rows.without(Side.ITEM), request)
    if item:
        folder.write(paths[1], graph, rows.on(Side.ITEM), item)
    pair = graph.emptied()
    picked = {value: pair.add("Gather", value, SLOTS, axis=0) for value in item}
    pair.nodes += [_reading(node, picked) for node in per_pair]
    inputs = {**crossing, SLOTS: np.zeros(1, np.int32)}
    folder.write(paths[2], pair, inputs, {OUTPUT: examples[OUTPUT]})


def _reading(node: Node, instead: dict[str, str]) -> Node:
    return replace(node, inputs=tuple(instead.get(name, name) for name in node.inputs))


def _lengths(graph: Graph, shapes: Shapes) -> dict[Node, Sides]:
    """For each node, the sides whose longest gives its number of rows.

    A value with no row for each input row, such as a shape or a flattened batch, cannot be
    repeated later, so all the nodes that are linked by such values get the same length.
    """
    sides = graph.sides()
    if any(node.subgraphs for node in graph.nodes):
        return dict.fromkeys(graph.nodes, frozenset().union(*sides.values()))
    while True:
        before, lengths = dict(sides), {}
        for node in graph.nodes:
            values = [name for name in (*node.inputs, *node.outputs) if sides[name]]
            linked = [name for name in values if name not in shapes.examples]
            lengths[node] = frozenset[Side]().union(*(sides[name] for name in values))
            sides.update(dict.fromkeys(filter(None, (*node.outputs, *linked)), lengths[node]))
        if sides == before:
            return lengths


def _broadcast(graph: Graph, shapes: Shapes) -> Graph:
    """Let a side have one row while another has many, by repeating it only where it must be."""
    result, examples, lengths = graph.emptied(), shapes.examples, _lengths(graph, shapes)
    sides = graph.sides()
    sides.update({name: lengths[node] for name, node in graph.makers().items() if sides[name]})
    first_column = [result.constant([bound], np.int64) for bound in (0, 1, 1)]
    row_counters = {
        side: [
            result.add("Slice", x, *first_column) for x in graph.inputs if graph.inputs[x] is side
        ]
        for side in Side
    }
    repeated: dict[tuple[str, Sides], str] = {}

    def stretched(name: str, to: Sides) -> str:
        if name not in examples or to <= sides[name]:
            return name
        if (name, to) not in repeated:
            ones = result.constant([1] * (examples[name].ndim - 1), np.int64)
            others = [
                result.add("Shape", x, end=1)
                for side in sorted(to - sides[name])
                for x in row_counters[side]
            ]
            shape = result.add("Concat", result.add("Max", *others), ones, axis=0)
            repeated[name, to] = result.add("Expand", name, shape)
        return repeated[name, to]

    for node in graph.nodes:
        values = [name for name in node.inputs if sides[name]]
        ranks = {examples[name].ndim if name in examples else 0 for name in (*values, node.output)}
        covered = frozenset[Side]().union(*(sides[name] for name in values)) == lengths[node]
        if not (node.op in _BROADCASTING and len(ranks) == 1 and covered):
            node = _reading(node, {name: stretched(name, lengths[node]) for name in values})
        result.nodes.append(node)
    result.output = result.add("Identity", graph.output, named=OUTPUT)
    return result.trimmed()
