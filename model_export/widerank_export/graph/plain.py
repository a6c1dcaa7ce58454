"""A version as one ordinary ONNX graph, for any other server."""

from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import numpy_helper

from widerank.features.contract import OUTPUT, blank
from widerank.features.crosses import KEY_BASE, Cross
from widerank.features.encoder import Encoder, Field
from widerank.repository.version import PLAIN_GRAPH, Version
from widerank_export.graph.files import from_onnx, to_onnx
from widerank_export.graph.graph import Graph

_LARGEST_FILE = 1_800_000_000  # Protobuf stops at 2 GiB.


def write_plain(version: Version, file: Path) -> Path:
    """Write the fp32 graph, crosses included, and return the path of its features' description."""
    graph = from_onnx(onnx.load(version.graphs / PLAIN_GRAPH), version.encoder.sides)
    total = graph.output
    for cross in version.crosses:
        if len(cross.keys):
            total = graph.add("Add", total, _cross_logit(graph, cross))
    graph.add("Identity", total, named=OUTPUT)
    encoder = version.encoder
    inputs = blank([tensor for tensor in encoder.inputs if tensor.width], 1)
    large = sum(array.nbytes for array in graph.constants.values()) > _LARGEST_FILE
    weights = file.with_suffix(".weights") if large else None
    onnx.save(to_onnx(graph, inputs, {OUTPUT: np.zeros(1, np.float32)}, weights), file, "protobuf")
    description = file.with_suffix(".features.json")
    features = [_described(encoder, field) for field in encoder.fields.values()]
    description.write_bytes(msgspec.json.encode(features))
    return description


def _cross_logit(graph: Graph, cross: Cross) -> str:
    def whole(value: object) -> str:
        return graph.constant(value, np.int64)

    def codes(field: Field, new_axis: int) -> str:
        bounds = (whole([bound]) for bound in (field.columns.start, field.columns.stop, 1))
        columns = graph.add("Slice", field.input, *bounds)
        wide = graph.add("Cast", columns, to=onnx.TensorProto.INT64)
        return graph.add("Unsqueeze", wide, whole([new_axis]))

    left = graph.add("Mul", codes(cross.left, 2), whole(KEY_BASE))
    weights = graph.add(
        "LabelEncoder",
        graph.add("Add", left, codes(cross.right, 1)),
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(cross.keys),
        values_tensor=numpy_helper.from_array(cross.weights),
        default_tensor=numpy_helper.from_array(np.zeros(1, np.float32)),
    )
    return graph.add("ReduceSum", weights, whole([1, 2]), keepdims=0)


class _Described(msgspec.Struct, omit_defaults=True):
    name: str
    kind: str
    input: str
    column: int
    width: int
    edges: tuple[float, ...] | None = None
    tokens: list[str] | None = None


def _described(encoder: Encoder, field: Field) -> _Described:
    feature, vocabulary = field.feature, encoder.vocabularies.get(field.feature.name)
    place = (feature.name, feature.kind, field.input, field.columns.start, feature.width)
    if vocabulary is None:
        return _Described(*place, edges=feature.edges)
    return _Described(*place, tokens=list(vocabulary.tokens))
