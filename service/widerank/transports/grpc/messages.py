"""An inference's request and answer as protobuf messages."""

from collections.abc import Mapping
from typing import Any

import msgspec

from widerank.errors import RequestError
from widerank.serving.parsing import Steps
from widerank.transports.grpc.schema import Message
from widerank.transports.grpc.tensors import explained, large_tensors, small_tensors
from widerank.transports.inference.infer import Answer
from widerank.transports.inference.outputs import DATATYPE
from widerank.transports.inference.request import (
    MAX_TENSORS,
    Inference,
    RequestId,
    RequestParameters,
    check_output_parameters,
)
from widerank.transports.inference.tensors import SMALL_BYTES

_PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}


class _Header(msgspec.Struct):
    id: RequestId
    parameters: RequestParameters


def decode(message: Message, size: int) -> Steps[Inference]:
    """`size` is the message's, in bytes."""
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
    try:
        fields = {"id": message.id, "parameters": _known(message.parameters)}
        header = msgspec.convert(fields, _Header)
    except msgspec.ValidationError as error:
        raise RequestError(explained(error)) from None
    # By default the answer takes the request's form. Triton's clients send and read only raw.
    binary = header.parameters.binary_data_output
    binary = bool(raw) if binary is None else binary
    outputs = {}
    for output in message.outputs:
        check_output_parameters(output.name, output.parameters)
        outputs[output.name] = binary
    tensors = small_tensors(message) if size <= SMALL_BYTES else (yield from large_tensors(message))
    return Inference(header.id or None, header.parameters, tensors, outputs, binary)


def _known(parameters: Mapping[str, Message]) -> dict[str, Any]:
    known = {}
    for name in RequestParameters.__struct_fields__:
        if name in parameters and (field := parameters[name].WhichOneof("parameter_choice")):
            known[name] = getattr(parameters[name], field)
    return known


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
