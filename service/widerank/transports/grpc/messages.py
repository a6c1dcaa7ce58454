"""An inference's request and answer as protobuf messages."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import DecodeError

from widerank.errors import RequestError, quoted
from widerank.serving.parsing import Steps
from widerank.transports.grpc.schema import InputTensor, Message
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
    without_infinities,
)

_T = TypeVar("_T")
_MOST_CACHED_BYTES = 256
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
    header = _checked({"id": message.id, "parameters": _known(message.parameters)}, _Header)
    # By default the answer takes the request's form. Triton's clients send and read only raw.
    binary = header.parameters.binary_data_output
    binary = bool(raw) if binary is None else binary
    outputs = {}
    for output in message.outputs:
        check_output_parameters(output.name, output.parameters)
        outputs[output.name] = binary
    tensors = []
    if raw:
        for encoded, data in zip(inputs, raw, strict=True):
            read = _cached_raw_header if len(encoded) <= _MOST_CACHED_BYTES else _raw_header
            given = read(encoded)
            pieces = binary_pieces(data, given.datatype, given.shape)
            tensors.append(Tensor(given.name, given.shape, pieces))
    else:
        for encoded in inputs:
            given, contents = _decode_input(encoded)
            tensors.append(Tensor(given.name, given.shape, _typed_pieces(contents, given.datatype)))
            yield
    return Inference(header.id or None, header.parameters, tensors, outputs, binary)


def _known(parameters: Mapping[str, Message]) -> dict[str, Any]:
    known = {}
    for name in RequestParameters.__struct_fields__:
        if name in parameters and (field := parameters[name].WhichOneof("parameter_choice")):
            known[name] = getattr(parameters[name], field)
    return known


def _checked(fields: dict[str, Any], kind: type[_T], prefix: str = "") -> _T:
    """By the same types as HTTP's JSON."""
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        what, _, where = str(error).rpartition(" - at `$.")
        raise RequestError(f"{prefix}{where.rstrip('`')}: {what[:200]}") from None


def _decode_input(encoded: bytes) -> tuple[TensorHeader, Message]:
    """What it says of itself, and its typed contents."""
    try:
        tensor = InputTensor.FromString(encoded)
    except DecodeError:
        raise RequestError(
            "an input is not a valid InferInputTensor; see inference.proto"
        ) from None
    # Three dimensions are enough to refuse a shape that has too many.
    fields = {"name": tensor.name, "shape": tensor.shape[:3], "datatype": tensor.datatype}
    return _checked(fields, TensorHeader, f"input {quoted(tensor.name)}: "), tensor.contents


def _raw_header(encoded: bytes) -> TensorHeader:
    header, contents = _decode_input(encoded)
    if contents.ListFields():
        raise RequestError(
            f"input {quoted(header.name)} has both contents and raw contents; send one"
        )
    return header


# Without its values, an input is the same few bytes in call after call.
_cached_raw_header = lru_cache(4096)(_raw_header)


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
            piece = without_infinities(piece)
        yield piece


def encode(answer: Answer, model_name: str, response: Message) -> None:
    ranking = answer.result.ranking
    response.model_name, response.id = model_name, answer.id
    response.model_version = str(ranking.version)
    if answer.id != ranking.request_id:  # The client's own id cannot be used for feedback.
        _set_parameters(response, {"request_id": ranking.request_id})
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


def _set_parameters(message: Message, parameters: Mapping[str, object]) -> None:
    for name, value in parameters.items():
        setattr(message.parameters[name], _PARAMETER_FIELDS[type(value)], value)
