"""The Open Inference Protocol's messages, and what they are to the engine."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from widerank.errors import RequestError, quoted
from widerank.features.spec import Spec, fold
from widerank.ranking.query import Query
from widerank.serving.parsing import Steps
from widerank.serving.settings import MAX_BUDGET_MS
from widerank.transports.http.bodies import MAX_VALUES, Parser
from widerank.transports.http.errors import ApiError
from widerank.transports.http.v2.tensors import InputTensor, values_of

_MOST_INPUTS = 2_000


class RequestParameters(msgspec.Struct, frozen=True):
    budget_ms: Annotated[float, Meta(gt=0, le=MAX_BUDGET_MS)] | None = None
    top_k: Annotated[int, Meta(ge=1, description="How many rows will be shown.")] | None = None
    binary_data_output: bool = False


class OutputParameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    binary_data: bool | None = None


class WantedOutput(msgspec.Struct):
    name: Annotated[str, Meta(description="`score`, or the name of a head.")]
    parameters: OutputParameters = OutputParameters()


class InferRequest(msgspec.Struct, gc=False):
    inputs: Annotated[list[InputTensor], Meta(min_length=1, max_length=_MOST_INPUTS)]
    id: Annotated[str, Meta(max_length=1024)] | None = None
    parameters: RequestParameters = RequestParameters()
    outputs: Annotated[list[WantedOutput], Meta(max_length=_MOST_INPUTS)] = []

    @property
    def rows(self) -> int:
        sizes = {tensor.shape[0] for tensor in self.inputs} - {1}
        if len(sizes) > 1:
            raise RequestError(
                f"inputs have {min(sizes):,} and {max(sizes):,} rows; give each a row for every "
                "candidate, or one row to share"
            )
        return max(sizes, default=1)

    def wanted(self) -> dict[str, bool]:
        """The outputs that it names, and whether each is wanted in binary."""
        default = self.parameters.binary_data_output
        asked = {output.name: output.parameters.binary_data for output in self.outputs}
        return {name: default if binary is None else binary for name, binary in asked.items()}


class OutputTensor(msgspec.Struct, omit_defaults=True):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, int] | None = None
    data: list[float] | None = None


class AnswerParameters(msgspec.Struct):
    scored: int
    degraded: Annotated[str, Meta(description="The reasons, with commas between them.")]


class InferResponse(msgspec.Struct):
    model_name: str
    model_version: str
    id: str
    parameters: AnswerParameters
    outputs: list[OutputTensor]


_parse = Parser(InferRequest)


def split_body(body: bytes, json_length: str | None) -> Steps[tuple[InferRequest, memoryview]]:
    """The request, and the binary data after it."""
    if json_length is None:
        return (yield from _parse.steps(body)), memoryview(b"")
    if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= len(body)):
        message = (
            "Inference-Header-Content-Length must be the size of the JSON that starts the body"
        )
        raise ApiError(400, "invalid_request", message)
    length = int(json_length)
    return (yield from _parse.steps(body[:length])), memoryview(body)[length:]


def query_of(request: InferRequest, binary: memoryview, spec: Spec) -> Steps[Query]:
    rows, named = request.rows, (yield from _inputs(request, binary))
    item_id = next((name for name in named if fold(name) == fold(spec.item_id or "")), None)
    if spec.item_id and item_id:
        ids = named.pop(item_id)
        ids = ids if len(ids) == rows else ids * rows
        if not set(map(type, ids)) <= {str, int}:
            raise RequestError(f"input {quoted(item_id)}: send one id a row, as BYTES or integers")
    else:
        ids = list(range(rows))
        if spec.item_id:
            named[spec.item_id] = [None] * rows  # So that no row's number is taken for an item's.
    context, columns = {}, {}
    for name, values in named.items():
        # Clients of general model servers repeat the user on every row; once is enough.
        same = values and values[0] == values[-1] and values.count(values[0]) == len(values)
        if (same or len(values) == 1) and name != spec.item_id:
            context[name] = values[0]
        else:
            columns[name] = values
    return Query(ids, context, columns, request.parameters.top_k)


def _inputs(request: InferRequest, binary: memoryview) -> Steps[dict[str, list[Any]]]:
    shapes = ((*tensor.shape, 1)[:2] for tensor in request.inputs)
    if sum(rows * max(width, 1) for rows, width in shapes) > MAX_VALUES:
        message = f"the inputs have over {MAX_VALUES:,} values; send less at a time"
        raise ApiError(413, "too_large", message)
    declared = sum(tensor.parameters.binary_data_size or 0 for tensor in request.inputs)
    if declared != len(binary):
        raise RequestError(
            f"the inputs' binary_data_size add up to {declared}, and {len(binary)} bytes follow "
            "the JSON; make them agree"
        )
    named, end = {}, 0
    for tensor in request.inputs:
        if tensor.name in named:
            raise RequestError(f"input {quoted(tensor.name)} is given twice; give it once")
        start, end = end, end + (tensor.parameters.binary_data_size or 0)
        named[tensor.name] = yield from values_of(tensor, binary[start:end])
    return named
