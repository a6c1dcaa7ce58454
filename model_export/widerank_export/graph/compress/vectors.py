"""Keeps the items' vectors of long dot products in int8, since fetching them is what takes time."""

import numpy as np
from onnx_ir import DataType, Graph

from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, operands, replace, row_shape, sides, trim
from widerank_export.graph.kernels import dot_operands
from widerank_export.graph.layouts import shaped

_SHORTEST = 96
_HEADROOM = 1.1  # For items beyond the sample's extremes.


def round_vectors(graph: Graph, folder: GraphFolder, rows: Rows) -> None:
    """For a measured graph. Each column's scale moves to the request's vector."""
    for node in graph:
        if not (vectors := dot_operands(node)):
            continue
        (item, request), (width,) = vectors, row_shape(vectors[0])
        if width < _SHORTEST or sides(item) != {Side.ITEM}:
            continue
        build, (seen,) = Builder(graph, node), folder.run(graph, [item], rows)
        scales = _HEADROOM * np.abs(seen[item]).max(0) / 127 + 1e-12
        evened = build.add("Mul", item, build.constant(1 / scales))
        whole = build.add("QuantizeLinear", evened, build.constant(1), build.constant(0, np.int8))
        floats = build.add("Cast", whole, to=int(DataType.FLOAT))
        scaled = build.add("Mul", request, build.constant(scales))
        product = build.add("Mul", shaped(floats, width), shaped(scaled, width))
        replace(node.outputs[0], build.like(node, product, *operands(node)[1:]))
    trim(graph)
