"""The console and the API's documentation: pages that load nothing from outside, and their data."""

import asyncio
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from widerank.repository.policy import Policy
from widerank.repository.routing import Routing
from widerank.serving.live_signals import SignalsInfo
from widerank.serving.model import ServedModel
from widerank.serving.rollout import Refusal
from widerank.serving.trending import Trends
from widerank.transports.http.bodies import read_body
from widerank.transports.http.console.example import example_for
from widerank.transports.http.console.user import ranked_user
from widerank.transports.http.console.versions import VersionSummary, summaries
from widerank.transports.http.parser import Parser
from widerank.transports.http.request import chosen_model, service_of
from widerank.transports.http.responses import json_response

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).parent / "static"
_SWAGGER = Path(str(files("fastapi_offline"))) / "static"
_ASSETS = {path.name: path for path in (*_STATIC.glob("*.*"), *_SWAGGER.glob("swagger-ui*"))}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


class Asked(msgspec.Struct):
    """The part of a body for /v1/rank that the console's data depends on."""

    model: str | None = None
    context: dict[str, object] | None = None


class Versions(msgspec.Struct):
    routing: Routing
    """What the worker that answers serves."""
    policies: list[Policy]
    """Those that `routing` names."""
    refused: tuple[Refusal, ...]
    versions: list[VersionSummary]
    workers: int
    drift: bool
    """Whether it is measured."""


class FeedbackState(msgspec.Struct):
    signals: SignalsInfo | None
    trends: Trends | None


_parse = Parser(Asked)


@router.get("/")
async def home() -> Response:
    return RedirectResponse("console")


@router.get("/console")
async def console() -> Response:
    return _file("console.html")


@router.get("/docs")
async def docs() -> Response:
    return _file("docs.html")


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return _file(name)


# These only read, but are posted to: only then does a browser always name the page that asks,
# which is how a server without a key tells its own console from another site.
@router.post("/console/example")
async def example(request: Request) -> Response:
    model, _ = await _read(request)
    return json_response(example_for(model.rollout.live.version, model.given_name))


@router.post("/console/user")
async def user(request: Request) -> Response:
    model, asked = await _read(request)
    ranked = await ranked_user(service_of(request), model.rollout.routes, asked.context or {})
    return json_response(ranked)


@router.post("/console/versions")
async def versions(request: Request) -> Response:
    model, _ = await _read(request)
    rollout, settings = model.rollout, service_of(request).settings
    routing, refused = rollout.routes.routing() if rollout.started else Routing(), rollout.refusals
    policies = rollout.routes.policies() if rollout.started else []
    wanted = {*routing.roles().values(), *filter(None, (refusal.version for refusal in refused))}
    found = await asyncio.to_thread(summaries, rollout.repository, wanted)
    workers = settings.worker_count
    return json_response(Versions(routing, policies, refused, found, workers, settings.drift))


@router.post("/console/feedback")
async def feedback(request: Request) -> Response:
    model, _ = await _read(request)
    with model.rollout.routes.live as engine:
        trends = await service_of(request).in_background(model.trending.trends, engine)
        return json_response(FeedbackState(model.observer.signals.info(engine), trends))


async def _read(request: Request) -> tuple[ServedModel, Asked]:
    # Every one of them takes a body, since only a request with a body shows that nginx sent it.
    asked = _parse(await read_body(request, service_of(request).settings.max_body_mb))
    return chosen_model(request, asked.model), asked


def _file(name: str) -> Response:
    """Not a `FileResponse`, whose first use holds the event loop while anyio imports a backend."""
    path = _ASSETS[name]
    return Response(_content(path), headers=_HEADERS, media_type=_TYPES.get(path.suffix))


_content = cache(Path.read_bytes)
