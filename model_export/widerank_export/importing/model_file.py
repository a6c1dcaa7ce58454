"""Reads an untrusted ONNX file, and runs it as it is."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes import common
from onnxscript.version_converter import convert_version

from widerank.errors import InputError, quoted
from widerank.features.contract import Array
from widerank_export.graph.graph import OPSETS

_DOMAINS = ("", "ai.onnx.ml")
_OLDEST_OPSET = 18
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: np.dtype[Any]
    row_shape: tuple[int | None, ...]
    """None stands for a length that the model leaves open."""

    @property
    def width(self) -> int | None:
        lengths = [length for length in self.row_shape if length is not None]
        return math.prod(lengths) if len(lengths) == len(self.row_shape) else None

    def shape_for(self, width: int) -> tuple[int, ...]:
        """A row's shape, if it has `width` values."""
        known = math.prod(filter(None, self.row_shape))
        return tuple(length or width // known for length in self.row_shape)


class ModelFile:
    """Its outputs are the model's scores. A classifier's predicted class is not among them."""

    def __init__(self, path: Path, name: str) -> None:
        """`name` stands for the model in messages."""
        self.name = name
        proto = self._parsed(path)
        self._check_operators(proto)
        for tensor in _all(proto, onnx.TensorProto):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                self._load_weights(tensor, path.parent)
        self._session = self._opened(path)
        self._keep_scores(proto.graph)
        self.model = self._upgraded(proto)
        self.inputs = list(map(self._input, self.model.graph.inputs))
        self.outputs = [output.name for output in proto.graph.output]

    def run(self, feed: Mapping[str, Array]) -> list[Array]:
        """The file's own outputs, each as [rows, columns]."""
        rows = len(next(iter(feed.values())))
        try:
            outputs = self.run_only(feed)
        except Exception as error:  # onnxruntime's errors have no narrower common base.
            raise InputError(
                f"{self.name} fails on {rows} rows of the sample ({_cause(error)}); if its batch "
                "size is frozen, export it again with a dynamic first dimension"
            ) from error
        matrices = []
        for name, output in zip(self.outputs, outputs, strict=True):
            scores = np.array(
                [list(x.values()) for x in output] if type(output) is list else output
            )
            if scores.shape[:1] != (rows,):
                raise InputError(
                    f"{self.name} gives {quoted(name)} the shape {list(scores.shape)} for {rows} "
                    "rows; export only outputs that have a row for each input row"
                )
            matrices.append(scores.reshape(rows, -1).astype(np.float64))
        return matrices

    def run_only(self, feed: Mapping[str, Array]) -> Any:
        """`run` with nothing around it, for timing."""
        return self._session.run(self.outputs, feed)

    def _parsed(self, path: Path) -> onnx.ModelProto:
        data = path.read_bytes()
        try:
            proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
        except Exception:  # protobuf's error class depends on which build of it is installed.
            proto = onnx.ModelProto()
        if not proto.graph.node:
            raise InputError(
                f"{self.name} is not an ONNX model; export it with torch.onnx.export, or pass the "
                "module to widerank_export.import_model"
            )
        return proto

    def _check_operators(self, proto: onnx.ModelProto) -> None:
        defined = {(function.domain, function.name) for function in proto.functions}
        for node in _all(proto, onnx.NodeProto):
            domain = node.domain.removesuffix("ai.onnx")
            is_standard = domain in _DOMAINS and onnx.defs.has(node.op_type, domain)
            if not is_standard and (node.domain, node.op_type) not in defined:
                raise InputError(
                    f"{self.name} uses the custom operator {quoted(node.op_type)} of the domain "
                    f"{quoted(node.domain)}; export it with standard ONNX operators only"
                )

    def _load_weights(self, tensor: onnx.TensorProto, folder: Path) -> None:
        entry = {pair.key: pair.value for pair in tensor.external_data}
        location = entry.get("location", "")
        where = f"{self.name} keeps weights in {quoted(location)}"
        if "\0" in location or not (folder / location).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{where}, outside its own folder; save it again with its weights")
        file = folder / location
        if not file.is_file():
            raise InputError(f"{where}, which is missing; copy that file beside the model")
        size = file.stat().st_size
        bounds = entry.get("offset", "0"), entry.get("length", "0")
        if not all(map(str.isdecimal, bounds)) or sum(map(int, bounds)) > size:
            raise InputError(f"{where}, which is too short; copy that file again")
        with file.open("rb") as stream:
            stream.seek(int(bounds[0]))
            tensor.raw_data = stream.read(int(entry.get("length", -1)))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _opened(self, path: Path) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"onnxruntime cannot load {self.name}: {_cause(error)}") from error

    def _keep_scores(self, graph: onnx.GraphProto) -> None:
        """Converters of classifiers add the class, and wrap the probabilities in dictionaries."""
        wrapped = set()
        for node in graph.node:
            if node.op_type == "ZipMap":
                node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
                wrapped.update(node.output)
        scores = []
        for output in graph.output:
            kind = _FLOATS[0] if output.name in wrapped else output.type.tensor_type.elem_type
            if kind in _FLOATS:
                scores.append(onnx.helper.make_tensor_value_info(output.name, kind, None))
        if not scores:
            raise InputError(f"{self.name} has no float output; export it with its scores")
        del graph.output[:], graph.value_info[:]
        graph.output.extend(scores)

    def _upgraded(self, proto: onnx.ModelProto) -> ir.Model:
        try:
            logging.getLogger("onnxscript").setLevel(logging.ERROR)
            model = ir.from_proto(proto)
            common.InlinePass()(model)
            common.RemoveInitializersFromInputsPass()(model)
            if model.opset_imports.setdefault("", OPSETS[""]) < _OLDEST_OPSET:
                convert_version(model, OPSETS[""], fallback=True)
            common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
            common.TopologicalSortPass()(model)
        except Exception as error:  # These passes raise errors of many kinds.
            raise InputError(f"cannot read the graph of {self.name}: {_cause(error)}") from error
        if (opset := model.opset_imports[""]) < _OLDEST_OPSET:
            raise InputError(
                f"{self.name} has opset {opset}, and cannot be upgraded; export it again with "
                f"opset {_OLDEST_OPSET} or later"
            )
        return model

    def _input(self, value: ir.Value) -> ModelInput:
        where = f"the input {quoted(value.name)} of {self.name}"
        if not isinstance(value.type, ir.TensorType) or value.dtype is ir.DataType.STRING:
            raise InputError(
                f"{where} does not take numbers; export the model from its indices on, and give "
                "its lookups as --vocabularies"
            )
        lengths = [length if isinstance(length, int) else None for length in value.shape or ()]
        if not lengths or lengths[1:].count(None) > 1:
            raise InputError(f"{where} has the shape {value.shape}; it needs [rows] or [rows, n]")
        if lengths[0] is not None:
            raise InputError(
                f"{where} has its batch size frozen at {lengths[0]}; export the model again with "
                "a dynamic first dimension (dynamic_shapes in torch.onnx.export)"
            )
        return ModelInput(str(value.name), value.type.dtype.numpy(), tuple(lengths[1:]))


def _all(message: Any, kind: type) -> Iterator[Any]:
    """Every message of a kind, at any depth: in branches, loops, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from _all(inner, kind)


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]
