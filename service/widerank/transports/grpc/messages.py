"""An inference's request and answer as protobuf messages."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from widerank.errors import RequestError, quoted
from widerank.serving.parsing import Steps
from widerank.transports.grpc.schema import Message, message_class
from widerank.transports.inference.infer import Answer
from widerank.transports.inference.outputs import DATATYPE
from widerank.transports.inference.request import (
    MAX_TENSORS,
    Inference,
    RequestId,
    RequestParameters,
    check_output_parameters,
)
from widerank.transports.inference.tensors import (
    PIECE_VALUES,
    Pieces,
    Tensor,
    TensorHeader,
    binary_pieces,
    check_lengths,
    plain_numbers,
)

_T = TypeVar("_T")
_Response = message_class("ModelInferResponse")
_PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}
_CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    "BYTES": "bytes_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
}


class _Header(msgspec.Struct):
    id: RequestId
    parameters: RequestParameters


def decode(message: Message) -> Steps[Inference]:
    inputs, raw = message.inputs, message.raw_input_contents
    if not 0 < len(inputs) <= MAX_TENSORS or len(message.outputs) > MAX_TENSORS:
        raise RequestError(
            f"there are {len(inputs):,} inputs and {len(message.outputs):,} outputs; send at "
            f"least one input, and at most {MAX_TENSORS:,} of each"
        )
    if raw and len(raw) != len(inputs):
        raise RequestError(
            f"there are {len(inputs):,} inputs and {len(raw):,} raw_input_contents; send one for "
            "each input, or none"
        )
    fields = {"id": message.id, "parameters": _known_parameters(message.parameters)}
    header = _checked(fields, _Header)
    # By default the answer takes the request's form. Triton's clients send and read only raw.
    binary = header.parameters.binary_data_output
    binary = bool(raw) if binary is None else binary
    outputs = {}
    for output in message.outputs:
        check_output_parameters(output.name, output.parameters)
        outputs[output.name] = binary
    tensors = []
    for place, tensor in enumerate(inputs):
        tensors.append(_tensor(tensor, raw[place] if raw else None))
        yield
    return Inference(header.id or None, header.parameters, tensors, outputs, binary)


def _known_parameters(parameters: Mapping[str, Message]) -> dict[str, Any]:
    known = {}
    for name in RequestParameters.__struct_fields__:
        if name in parameters and (field := parameters[name].WhichOneof("parameter_choice")):
            known[name] = getattr(parameters[name], field)
    return known


def _checked(fields: dict[str, Any], kind: type[_T], input_name: str | None = None) -> _T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        what, _, where = str(error).rpartition(" - at `$.")
        owner = "" if input_name is None else f"input {quoted(input_name)}: "
        raise RequestError(f"{owner}{where.rstrip('`')}: {what[:200]}") from None


def _tensor(tensor: Message, raw: bytes | None) -> Tensor:
    # Three dimensions are enough to refuse a shape that has too many.
    name, shape, datatype = tensor.name, tensor.shape[:3], tensor.datatype
    _checked({"name": name, "shape": shape, "datatype": datatype}, TensorHeader, name)
    if raw is None:
        return Tensor(name, shape, _typed_pieces(tensor.contents, datatype))
    if tensor.HasField("contents") and tensor.contents.ListFields():
        raise RequestError(f"input {quoted(name)} has both contents and raw contents; send one")
    return Tensor(name, shape, binary_pieces(raw, datatype, shape))


def _typed_pieces(contents: Message, datatype: str) -> Pieces:
    field = _CONTENTS_FIELDS.get(datatype, "raw_input_contents")
    if datatype == "FP16" or any(used.name != field for used, _ in contents.ListFields()):
        raise ValueError(f"values of {datatype} belong in {field}")
    values = getattr(contents, field)
    for start in range(0, len(values), PIECE_VALUES):
        piece = values[start : start + PIECE_VALUES]
        if datatype == "BYTES":
            piece = list(map(bytes.decode, piece))
            check_lengths(piece)
        elif datatype.startswith("FP"):
            piece = plain_numbers(np.array(piece))
        yield piece


def encode(answer: Answer, model_name: str) -> Message:
    version = str(answer.result.ranking.version)
    response = _Response(model_name=model_name, model_version=version, id=answer.id)
    _set_parameters(response, msgspec.to_builtins(answer.parameters))
    for output, in_binary in answer.outputs:
        tensor = response.outputs.add(
            name=output.name, datatype=DATATYPE, shape=output.values.shape
        )
        _set_parameters(tensor, output.parameters)
        if in_binary:
            response.raw_output_contents.append(output.binary())
        else:
            tensor.contents.fp64_contents.extend(output.values.tolist())
    return response


def _set_parameters(message: Message, parameters: Mapping[str, object]) -> None:
    for name, value in parameters.items():
        setattr(message.parameters[name], _PARAMETER_FIELDS[type(value)], value)
