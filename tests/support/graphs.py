"""Graphs built by hand."""

import onnx_ir as ir

from widerank_export.graph.graph import OPSETS, Builder, new_input


def new_graph(rows):
    """A builder on an empty graph, and its inputs: one for each tensor of `rows`."""
    inputs = [new_input(name, rows[name], rows.sides[name]) for name in rows.tensors]
    graph = ir.Graph(inputs, [], nodes=[], name="test", opset_imports={"": OPSETS[""]})
    return Builder(graph), inputs


def rewrite(folder, graph, rows, *passes):
    for apply in passes:
        folder.measure(graph, rows)
        apply(graph)
