"""What the connection, the middleware and an endpoint know of one HTTP request."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from io import BytesIO

from starlette.requests import Request
from starlette.types import Scope

from widerank.serving.keys import Client
from widerank.serving.model import ServedModel
from widerank.serving.service import Service
from widerank.telemetry.record import RequestRecord
from widerank.transports.errors import ApiError
from widerank.transports.http.backoff import Backoff

SCOPE_KEY = "widerank.info"


@dataclass(slots=True, kw_only=True)
class RequestInfo(RequestRecord):
    headers: dict[bytes, bytes]
    """By lower-case name, in the order sent. Of a repeated one, the last value."""
    body: BytesIO | None
    """What has arrived of it. None once it has been taken, or is not wanted."""
    wait_for_body: Callable[[], Awaitable[None]]
    """Ends when more has arrived, or the client is gone."""
    backoff: Backoff
    """Shared by all the requests of one connection."""
    method: str = ""
    path: str = ""
    query: bytes = b""
    route: str = ""
    """The pattern of the endpoint that has this path, if any has. Logs and traces give this and
    never the path, which is the client's text and could hold a user's id."""
    is_whole: bool = False
    keep_alive: bool = False
    draining: bool = False
    client: Client | None = None
    """The client whose API key it has, if keys are required."""
    refusal: ApiError | None = None
    """What the connection answered by itself. To an endpoint, the client seems to have left."""

    def declared_size(self) -> int:
        """The body's, or 0 if it comes in chunks. The parser has checked that it is a number."""
        return int(self.headers.get(b"content-length", b"").lstrip(b"0") or 0)


def request_info(scope: Scope) -> RequestInfo:
    info: RequestInfo = scope[SCOPE_KEY]
    return info


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service


def chosen_model(request: Request, name: str | None) -> ServedModel:
    """By default the first. The request is logged and counted as that model's."""
    model = service_of(request).model(name)
    request_info(request.scope).model = model.given_name
    return model
