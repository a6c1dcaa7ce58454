"""The Open Inference Protocol v2 over HTTP, with the binary tensor extension."""

from collections.abc import Iterable
from functools import partial
from time import perf_counter
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from widerank.errors import quoted
from widerank.features.spec import Spec
from widerank.ranking.engine import Engine
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.serving.model import ServedModel
from widerank.serving.names import DEFAULT_NAME
from widerank.serving.parsing import Steps
from widerank.transports.http.bodies import json_response, read_body
from widerank.transports.http.errors import ApiError, ProtocolFailure
from widerank.transports.http.middleware import USABLE_ID, Endpoint
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.request import chosen_model, request_info, service_of
from widerank.transports.http.v2.messages import (
    AnswerParameters,
    InferRequest,
    InferResponse,
    OutputTensor,
    query_of,
    split_body,
)
from widerank.transports.http.v2.outputs import check_output, default_outputs, output_values

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

_JSON_LENGTH = "inference-header-content-length"
_MODEL = "/models/{model}"
_VERSION = _MODEL + "/versions/{version}"


class ServerMetadata(msgspec.Struct):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(msgspec.Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def _documented(answer: Any, body: Any = None, *, named: bool = False) -> dict[str, Any]:
    model = {
        "name": "model",
        "in": "path",
        "required": True,
        "schema": {"type": "string"},
        "example": DEFAULT_NAME,
    }
    others = NO_MODEL if named else {}
    extra = documented(answer, body, ProtocolFailure, others)
    return extra | {"parameters": [model] if named else []}


def _named_model(request: Request) -> ServedModel:
    return chosen_model(request, request.path_params["model"])


def _engine(request: Request, model: ServedModel) -> Engine:
    """The live version, if the path names no other."""
    named, live = request.path_params, model.rollout.live
    if named.get("version", str(live.number)) != str(live.number):
        message = f"version {quoted(named['version'])} is not live; name {live.number}, or none"
        raise ApiError(404, "not_found", message)
    return live


def _parse(body: bytes, request: Request, spec: Spec) -> Steps[tuple[InferRequest, Query]]:
    parsed, binary = yield from split_body(body, request.headers.get(_JSON_LENGTH))
    service_of(request).check_size(parsed.rows)
    yield
    return parsed, (yield from query_of(parsed, binary, spec))


@router.post(_VERSION + "/infer", include_in_schema=False)
@router.post(_MODEL + "/infer", openapi_extra=_documented(InferResponse, InferRequest, named=True))
async def infer(request: Request) -> Response:
    """Score each row, in the order sent. An input of one row is shared by all."""
    return await _infer(request.path_params["model"], request)


def direct_paths(names: Iterable[str]) -> dict[str, Endpoint]:
    """`infer` for each model, by its path."""
    return {f"/v2/models/{name}/infer": partial(_infer, name) for name in names}


async def _infer(model_name: str, request: Request) -> Response:
    service, model = service_of(request), chosen_model(request, model_name)
    info, live = request_info(request.scope), _engine(request, model)
    model.admit()
    body = await read_body(request, service.settings.max_body_mb)
    start = perf_counter()
    steps = _parse(body, request, live.version.encoder.spec)
    parsed, query = await model.large_requests.parse(steps, len(body))
    wanted = parsed.wanted()
    for name in wanted:
        check_output(name, live.scope.heads)
    if parsed.id and USABLE_ID.fullmatch(parsed.id.encode()):
        info.request_id = parsed.id
    info.parse_seconds = perf_counter() - start
    pinned, budget_ms = "version" in request.path_params, parsed.parameters.budget_ms
    info.result = result = await model.rank(query, info, budget_ms, live=pinned, rules=False)
    if not wanted:
        heads = result.version.manifest.contract.heads
        names = default_outputs(heads, result.by_formula is not None)
        wanted = dict.fromkeys(names, parsed.parameters.binary_data_output)
    return _response(result, info.request_id if parsed.id is None else parsed.id, wanted)


def _response(result: Result, identity: str, wanted: dict[str, bool]) -> Response:
    """`wanted` says for each output whether to send it in binary."""
    outputs, binary = [], []
    for name, in_binary in wanted.items():
        values = output_values(result, name)
        outputs.append(output := OutputTensor(name, "FP64", [result.size]))
        if in_binary:
            output.parameters = {"binary_data_size": values.nbytes}
            binary.append(values.astype("<f8", copy=False).tobytes())
        else:
            output.data = values.tolist()
    parameters = AnswerParameters(result.ranking.scored, ",".join(result.ranking.degraded))
    answer = InferResponse(
        result.ranking.model or DEFAULT_NAME,
        str(result.ranking.version),
        identity,
        parameters,
        outputs,
    )
    if not binary:
        return json_response(answer)
    head = msgspec.json.encode(answer)
    headers = {_JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *binary]), 200, headers, "application/octet-stream")


@router.get("", openapi_extra=_documented(ServerMetadata))
async def server_metadata(request: Request) -> Response:
    """The server's name and extensions."""
    return json_response(ServerMetadata("widerank", request.app.version, ["binary_tensor_data"]))


@router.get("/health/live", openapi_extra=_documented(dict[str, bool]))
async def server_live() -> Response:
    """Whether the process answers."""
    return json_response({"live": True})


@router.get("/health/ready", openapi_extra=_documented(dict[str, bool]))
async def server_ready(request: Request) -> Response:
    """Whether to send traffic."""
    return _readiness(request)


@router.get(_VERSION + "/ready", include_in_schema=False)
@router.get(_MODEL + "/ready", openapi_extra=_documented(dict[str, str | bool], named=True))
async def model_ready(request: Request) -> Response:
    """Whether the model takes requests."""
    model = _named_model(request)
    if loaded := model.rollout.started:
        _engine(request, model)
    return _readiness(request, loaded, name=model.name)


def _readiness(request: Request, loaded: bool = True, **fields: str) -> Response:
    ready = loaded and not request_info(request.scope).draining
    # The protocol says no with a 4xx.
    return json_response({**fields, "ready": ready}, 200 if ready else 400)


@router.get(_VERSION, include_in_schema=False)
@router.get(_MODEL, openapi_extra=_documented(ModelMetadata, named=True))
async def model_metadata(request: Request) -> Response:
    """The live version's inputs. Each is optional, and may have another datatype."""
    model = _named_model(request)
    engine = _engine(request, model)
    encoder = engine.version.encoder
    in_log_order = [(f.name, encoder.fields[f.name]) for f in encoder.spec.features]
    inputs = [
        TensorMetadata(
            name,
            "BYTES" if field.codec.is_string else "FP64",
            [-1, -1] if field.codec.is_list else [-1],
        )
        for name, field in in_log_order
    ]
    policy = model.rollout.routes.policy
    has_formula = bool(engine.version.manifest.score or (policy and policy.score))
    names = default_outputs(engine.scope.heads, has_formula)
    outputs = [TensorMetadata(name, "FP64", [-1]) for name in names]
    versions = [str(engine.number)]
    return json_response(ModelMetadata(model.name, versions, "onnxruntime_onnx", inputs, outputs))
