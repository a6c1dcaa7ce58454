"""What the connection, the middleware and an endpoint know of one HTTP request."""

from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.types import Scope

from widerank.serving.keys import Client
from widerank.serving.model import ServedModel
from widerank.serving.service import Service
from widerank.telemetry.record import RequestRecord
from widerank.transports.http.backoff import Backoff
from widerank.transports.http.errors import ApiError

SCOPE_KEY = "widerank.info"


@dataclass(slots=True)
class RequestInfo(RequestRecord):
    backoff: Backoff = field(default_factory=Backoff)
    """The connection's."""
    draining: bool = False
    client: Client | None = None
    """Whose key it has."""
    refusal: ApiError | None = None
    """What the connection answered by itself. To the app, that looks like a client that left."""


def request_info(scope: Scope) -> RequestInfo:
    info: RequestInfo = scope[SCOPE_KEY]
    return info


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service


def chosen_model(request: Request, name: str | None) -> ServedModel:
    """By default the first. The request is logged and counted as that model's."""
    model = service_of(request).model(name)
    request_info(request.scope).model = model.label
    return model
