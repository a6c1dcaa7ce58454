"""The endpoints under /v2."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from widerank.features.spec import Spec
from widerank.serving.model import ServedModel
from widerank.transports.http.bodies import read_body
from widerank.transports.http.errors import ProtocolFailure
from widerank.transports.http.middleware import Endpoint
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.request import chosen_model, request_info, service_of
from widerank.transports.http.responses import json_response
from widerank.transports.http.v2 import messages
from widerank.transports.http.v2.messages import JSON_LENGTH, InferRequest, InferResponse
from widerank.transports.inference.infer import infer
from widerank.transports.inference.metadata import (
    ModelMetadata,
    ServerMetadata,
    describe_model,
    describe_server,
    is_loaded,
)

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

_MODEL = "/models/{model}"
_VERSION = _MODEL + "/versions/{version}"


def _documented(answer: Any, body: Any = None, *, named: bool = False) -> dict[str, Any]:
    model = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}
    others = NO_MODEL if named else {}
    extra = documented(answer, body, ProtocolFailure, others)
    return extra | {"parameters": [model] if named else []}


def _named_model(request: Request) -> ServedModel:
    return chosen_model(request, request.path_params["model"])


@router.post(_VERSION + "/infer", include_in_schema=False)
@router.post(_MODEL + "/infer", openapi_extra=_documented(InferResponse, InferRequest, named=True))
async def model_infer(request: Request) -> Response:
    """Score each row, in the order sent. An input of one row is shared by all."""
    return await _infer(request.path_params["model"], request)


def example_request(ranking: Mapping[str, Any], spec: Spec) -> dict[str, object]:
    """A body that works, made from one for /v1/rank."""
    columns = {name: [value] for name, value in ranking["context"].items()}
    ids = [row["id"] if isinstance(row, dict) else row for row in ranking["candidates"]]
    columns |= {spec.item_id: ids} if spec.item_id else {spec.features[0].name: [None] * len(ids)}
    inputs = [
        {"name": name, "shape": [len(values)], "datatype": "BYTES", "data": values}
        for name, values in columns.items()
    ]
    return {"inputs": inputs}


def direct_paths(names: Iterable[str]) -> dict[str, Endpoint]:
    """`model_infer` for each model, by its path."""
    return {f"/v2/models/{name}/infer": partial(_infer, name) for name in names}


async def _infer(model_name: str, request: Request) -> Response:
    service, model = service_of(request), chosen_model(request, model_name)
    info, version = request_info(request.scope), request.path_params.get("version")
    model.admit()
    body = await read_body(request, service.settings.max_body_mb)
    decoding = messages.decode(body, request.headers.get(JSON_LENGTH))
    answer = await infer(service, model, version, info, decoding, len(body))
    return messages.encode(answer, model.name)


@router.get("/", include_in_schema=False)
@router.get("", openapi_extra=_documented(ServerMetadata))
async def server_metadata() -> Response:
    """The server's name and extensions."""
    return json_response(describe_server())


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
    loaded = is_loaded(model, request.path_params.get("version"))
    return _readiness(request, loaded, name=model.name)


def _readiness(request: Request, loaded: bool = True, **fields: str) -> Response:
    ready = loaded and not request_info(request.scope).draining
    # The protocol says no with a 4xx.
    return json_response({**fields, "ready": ready}, 200 if ready else 400)


@router.get(_VERSION, include_in_schema=False)
@router.get(_MODEL, openapi_extra=_documented(ModelMetadata, named=True))
async def model_metadata(request: Request) -> Response:
    """The live version's inputs. Each is optional, and may have another datatype."""
    return json_response(describe_model(_named_model(request), request.path_params.get("version")))
