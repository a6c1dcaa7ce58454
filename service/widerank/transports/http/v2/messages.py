"""An inference's request and answer as JSON, with the binary tensor extension."""

from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from widerank.errors import RequestError
from widerank.serving.parsing import Steps
from widerank.transports.errors import ApiError
from widerank.transports.http.parser import Parser
from widerank.transports.http.responses import json_response
from widerank.transports.http.v2.tensors import InputTensor
from widerank.transports.inference.infer import Answer, AnswerParameters
from widerank.transports.inference.outputs import DATATYPE
from widerank.transports.inference.request import (
    MAX_TENSORS,
    Inference,
    RequestId,
    RequestParameters,
    check_output_parameters,
)
from widerank.transports.inference.tensors import SMALL_BYTES, Tensor

JSON_LENGTH = "inference-header-content-length"


class OutputParameters(msgspec.Struct, frozen=True, omit_defaults=True):
    binary_data: bool | None = None
    classification: Annotated[int | None, Meta(description="Not supported.")] = None
    shared_memory_region: Annotated[str | None, Meta(description="Not supported.")] = None


class WantedOutput(msgspec.Struct):
    name: Annotated[str, Meta(description="`score`, or the name of a head.")]
    parameters: OutputParameters | None = None


class InferRequest(msgspec.Struct, gc=False):
    inputs: Annotated[list[InputTensor], Meta(min_length=1, max_length=MAX_TENSORS)]
    id: RequestId | None = None
    parameters: RequestParameters | None = None
    outputs: Annotated[list[WantedOutput], Meta(max_length=MAX_TENSORS)] | None = None


class OutputTensor(msgspec.Struct, omit_defaults=True):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, float] | None = None
    data: list[float] | None = None


class InferResponse(msgspec.Struct):
    model_name: str
    model_version: str
    id: str
    parameters: AnswerParameters
    outputs: list[OutputTensor]


_parse = Parser(InferRequest)
_NO_PARAMETERS = RequestParameters()


def decode(body: bytes, json_length: str | None) -> Steps[Inference]:
    """`json_length` is the header that says where the JSON ends and binary data begins."""
    length = len(body) if json_length is None else _checked_length(json_length, len(body))
    request = yield from _parse.steps(body[:length])
    parameters = request.parameters or _NO_PARAMETERS
    binary, outputs = bool(parameters.binary_data_output), {}
    for output in request.outputs or ():
        given = msgspec.to_builtins(output.parameters) or {}
        check_output_parameters(output.name, given)
        outputs[output.name] = given.get("binary_data", binary)
    inputs = _tensors(request.inputs, body, length)
    return Inference(request.id, parameters, inputs, outputs, binary)


def _checked_length(header: str, body_length: int) -> int:
    if not (header.isdecimal() and len(header) < 20 and int(header) <= body_length):
        message = (
            "Inference-Header-Content-Length must be the size of the JSON that starts the body"
        )
        raise ApiError(400, "invalid_request", message)
    return int(header)


def _tensors(inputs: list[InputTensor], body: bytes, json_length: int) -> list[Tensor]:
    sizes = [given.parameters.binary_data_size if given.parameters else None for given in inputs]
    if (total := sum(filter(None, sizes))) != len(body) - json_length:
        raise RequestError(
            f"the inputs' binary_data_size add up to {total}, and {len(body) - json_length} bytes "
            "follow the JSON; make them agree"
        )
    tensors, end, small = [], json_length, len(body) <= SMALL_BYTES
    for given, size in zip(inputs, sizes, strict=True):
        start, end = end, end + (size or 0)
        if small:
            tensor = given.small_tensor(None if size is None else body[start:end])
        else:
            tensor = given.large_tensor(None if size is None else memoryview(body)[start:end])
        tensors.append(tensor)
    return tensors


def encode(answer: Answer, model_name: str) -> Response:
    tensors, binary = [], []
    for output, in_binary in answer.outputs:
        tensor = OutputTensor(output.name, DATATYPE, [len(output.values)])
        if in_binary:
            binary.append(output.binary())
            tensor.parameters = {"binary_data_size": len(binary[-1]), **output.parameters}
        else:
            tensor.parameters, tensor.data = output.parameters or None, output.values.tolist()
        tensors.append(tensor)
    version = str(answer.result.ranking.version)
    response = InferResponse(model_name, version, answer.id, answer.parameters, tensors)
    if not binary:
        return json_response(response)
    head = msgspec.json.encode(response)
    headers = {JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *binary]), 200, headers, "application/octet-stream")
