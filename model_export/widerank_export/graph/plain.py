"""A version as one ordinary ONNX graph, for any other server."""

from pathlib import Path

import msgspec
import numpy as np
import onnx_ir as ir

from widerank.features.contract import DATES, OUTPUT
from widerank.features.crosses import KEY_BASE, Cross
from widerank.features.encoder import Encoder, Field
from widerank.repository.version import PLAIN_GRAPH, Version
from widerank_export.graph.files import GraphFolder, save
from widerank_export.graph.graph import Builder, array

_LARGEST_FILE = 1_800_000_000  # Protobuf stops at 2 GiB.


def write_plain(version: Version, file: Path) -> Path:
    """Write the fp32 graph, crosses included, and return the path of its features' description."""
    graph = GraphFolder(version.graphs).read(version.graphs / PLAIN_GRAPH)
    encoder, build = version.encoder, Builder(graph)
    inputs = {str(value.name): value for value in graph.inputs}
    heads = len(version.manifest.contract.heads)
    total = build.reshape(graph.outputs[0], heads)
    for cross in version.crosses:
        if len(cross.keys):
            total = build.add("Add", total, _cross_logits(build, inputs, cross))
    logit = build.reshape(total, heads) if heads > 1 else build.reshape(total)
    logit.name, logit.dtype = OUTPUT, ir.DataType.FLOAT
    graph.outputs[0] = logit
    for tensor in encoder.inputs:
        if not (inputs[tensor.name].uses() or (tensor.width and not tensor.name.endswith(DATES))):
            graph.inputs.remove(inputs[tensor.name])
    large = sum(array(value).nbytes for value in graph.initializers.values()) > _LARGEST_FILE
    save(graph, file, file.with_suffix(".weights") if large else None)
    description = file.with_suffix(".features.json")
    fields = [encoder.all_fields[name] for name in encoder.fields]
    features = [_described(encoder, field) for field in fields]
    description.write_bytes(msgspec.json.encode(features))
    return description


def _cross_logits(build: Builder, inputs: dict[str, ir.Value], cross: Cross) -> ir.Value:
    """[rows, heads], or [rows, 1] for a cross that has one weight for each pair."""

    def codes(field: Field, new_axis: int) -> ir.Value:
        columns = build.columns(inputs[field.input], field.columns.start, field.columns.stop)
        wide = build.add("Cast", columns, to=ir.DataType.INT64)
        return build.add("Unsqueeze", wide, build.integers(new_axis))

    left = build.add("Mul", codes(cross.left, 2), build.constant(KEY_BASE, np.int64))
    weights = cross.weights.reshape(len(cross.keys), -1)
    places = build.add(
        "LabelEncoder",
        build.add("Add", left, codes(cross.right, 1)),
        domain="ai.onnx.ml",
        keys_tensor=ir.tensor(cross.keys),
        values_tensor=ir.tensor(np.arange(1, len(weights) + 1)),
        default_tensor=ir.tensor([0]),
    )
    found = build.add("Gather", build.constant(np.pad(weights, ((1, 0), (0, 0)))), places)
    return build.add("ReduceSum", found, build.integers(1, 2), keepdims=0)


class _Described(msgspec.Struct, omit_defaults=True):
    name: str
    kind: str
    input: str
    column: int
    width: int
    edges: tuple[float, ...] | None = None
    tokens: list[str] | None = None
    of: str | None = None
    scale: float = 1.0


def _described(encoder: Encoder, field: Field) -> _Described:
    feature, vocabulary = field.feature, encoder.vocabularies.get(field.feature.name)
    place = (feature.name, feature.kind, field.input, field.columns.start, feature.width)
    if vocabulary is None:
        return _Described(*place, edges=feature.edges, of=feature.of, scale=feature.scale)
    return _Described(*place, tokens=list(vocabulary.tokens))
