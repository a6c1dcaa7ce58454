"""One worker's FastAPI app."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route

from widerank.serving.service import Service
from widerank.serving.settings import is_loopback
from widerank.transports.http.console import routes as console
from widerank.transports.http.middleware import Endpoint
from widerank.transports.http.openapi import describe
from widerank.transports.http.v1 import explain, features, feedback, rank, status
from widerank.transports.http.v2 import routes as inference

_ROUTERS = [
    module.router for module in (rank, inference, features, feedback, explain, status, console)
]


def create_app(service: Service) -> FastAPI:
    """Its lifespan runs the service. Requests must reach it through `RequestMiddleware`."""
    settings = service.settings

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        _tune_interpreter()
        async with service.running():
            yield

    def openapi() -> dict[str, Any]:
        trusted = not service.keys.required and is_loopback(settings.host)
        model = next(model for model in service.models.values() if model.rollout.started)
        live = model.rollout.live.version
        example = rank.example_request(live, with_ids=trusted)
        if model.given_name:
            example["model"] = model.given_name
        examples = {
            "RankRequest": example,
            "InferRequest": inference.example_request(example, live.manifest.spec),
        }
        return describe(app, examples, model.name, keyed=service.keys.required)

    app = FastAPI(
        title="widerank",
        version=version("widerank"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _pass_on),
        # FastAPI's own would record paths and errors' messages, which can hold users' values.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.openapi = openapi  # type: ignore[method-assign]
    for router in _ROUTERS:
        app.include_router(router)
    return app


def app_routes() -> list[Route]:
    return [route for router in _ROUTERS for route in router.routes if isinstance(route, Route)]


def direct_endpoints(service: Service) -> dict[str, Endpoint]:
    """By path, those that take the bulk of the traffic. They need nothing that FastAPI adds."""
    return {
        "/v1/rank": rank.rank,
        "/v1/feedback": feedback.feedback,
        **inference.direct_paths(service.models),
    }


async def _pass_on(_: Request, error: Exception) -> Response:
    """To `RequestMiddleware`, which answers every error in one form."""
    raise error


def _tune_interpreter() -> None:
    # A full collection would otherwise walk every imported module in the middle of a request.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    # The event loop should not wait the default 5 ms for a background thread to share the GIL.
    sys.setswitchinterval(0.001)
