"""Finds the columns that index a table of the model, and the rows that each may read."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from widerank.features.contract import Rows, Tensors
from widerank.features.spec import Side
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, operands, sides
from widerank_export.graph.trace import from_model
from widerank_export.importing.matching import InputLayout

MOVING = {
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("Squeeze", "Transpose", "Unsqueeze"),
}
"""Operators that copy the values of their first input, or for Concat of all, without arithmetic."""


@dataclass(frozen=True)
class TableLookup:
    rows: range
    """The indices that are the column's own in every table that it reads."""
    tables: frozenset[str]


def find_lookups(
    model: ir.Model, layout: InputLayout, folder: GraphFolder
) -> dict[str, TableLookup]:
    """By column. Several columns may share one table, each from an offset of its own.

    The graph is run on zeros, which gives the offsets, and then on a different number in each
    column, which shows where each one ends up.
    """
    columns = list(dict.fromkeys(slot.column for slots in layout.values() for slot in slots))
    marks = {}
    for tensor, slots in layout.items():
        row = [columns.index(slot.column) + 1 for slot in slots for _ in range(slot.width)]
        shape = (2, *tensor.shape_for(len(row)))
        marks[tensor.name] = np.array([row, row], tensor.dtype).reshape(shape)
    graph, marked = probe_graph(model, marks)
    direct = {node: operands(node)[1] for node in _direct_lookups(graph, graph.inputs)}
    sizes = {node: _table_size(Builder(graph, node), node) for node in direct}
    _clamp_lookups(graph, keep=())
    zeros, seen = folder.run(
        graph, [*direct.values(), *sizes.values()], marked.map(np.zeros_like), marked
    )
    found: dict[str, TableLookup] = {}
    for node, index in direct.items():
        offsets, size = zeros[index].ravel(), zeros[sizes[node]].item()
        for mark, offset in {*zip(seen[index].ravel() - offsets, offsets.tolist(), strict=True)}:
            if 0 < mark <= len(columns):
                start, stop = max(0, -offset), offsets[offsets > offset].min(initial=size) - offset
                tables = frozenset([f"{operands(node)[0].name} {offset}"])
                if other := found.get(columns[mark - 1]):
                    start, stop = max(start, other.rows.start), min(stop, other.rows.stop)
                    tables |= other.tables
                found[columns[mark - 1]] = TableLookup(range(start, stop), tables)
    return found


def probe_graph(model: ir.Model, feed: Tensors) -> tuple[Graph, Rows]:
    """A copy of the graph that `GraphFolder.run` can run on the model's own inputs."""
    rows = Rows(feed, dict.fromkeys(feed, Side.ITEM))
    return from_model(model.clone(), rows), rows


def clamp_computed_lookups(graph: Graph) -> None:
    """For a graph with an adapter. An index that the model computes, such as a number's bucket, is
    held inside its table, so that no request can fail."""
    codes = [value for value in graph.inputs if value.dtype is ir.DataType.INT32]
    encoded = _direct_lookups(graph, codes)
    indices = _direct_lookups(graph, [node.outputs[0] for node in encoded])
    _clamp_lookups(graph, keep={*encoded, *indices})


def _clamp_lookups(graph: Graph, keep: Container[Node]) -> None:
    for node in list(graph.all_nodes()):
        if node.op_type != "Gather" or node in keep or node.graph is None:
            continue
        index = operands(node)[1]
        if sides(index) or node.graph is not graph:
            build = Builder(node.graph, node)
            size = build.add("CastLike", _table_size(build, node), index)
            size = build.add("Squeeze", size)
            last = build.add("Sub", size, build.add("CastLike", build.constant(1), size))
            node.replace_input_with(1, build.add("Clip", index, build.add("Neg", size), last))


def _table_size(build: Builder, lookup: Node) -> Value:
    axis = build.integers(lookup.attributes.get_int("axis", 0))
    return build.add("Gather", build.add("Shape", operands(lookup)[0]), axis)


def _direct_lookups(graph: Graph, sources: Iterable[Value]) -> list[Node]:
    """The lookups in a constant table whose indices are `sources`, plus at most a constant."""
    direct, lookups = set(sources), []
    for node in graph:
        values = operands(node)
        variables = [value for value in values if sides(value)]
        if node.op_type == "Gather" and variables == values[1:] and values[1] in direct:
            lookups.append(node)
        elif variables and _copies_or_shifts(node, variables, direct):
            direct.update(node.outputs)
    return lookups


def _copies_or_shifts(node: Node, variables: list[Value], direct: set[Value]) -> bool:
    op, first = node.op_type, operands(node)[0]
    if op == "Concat":
        return direct.issuperset(variables)
    if op in ("Add", "Sub", "Gather"):
        return len(variables) == 1 and (variables[0] if op == "Add" else first) in direct
    return op in MOVING and first in direct
