"""What happens around every request: its id, access, errors as answers, its log line and span."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Message, Scope

from widerank.scheduling.caller import new_request_id
from widerank.serving.service import Service
from widerank.telemetry.logs import start_logging
from widerank.telemetry.metrics import count_refusal
from widerank.telemetry.record import access_line
from widerank.telemetry.traces import Tracer
from widerank.transports.errors import ApiError
from widerank.transports.http.access import check_access, is_public
from widerank.transports.http.bodies import check_not_compressed, read_body
from widerank.transports.http.errors import as_http_error, failure_of
from widerank.transports.http.rebalancing import Rebalancer
from widerank.transports.http.request import SCOPE_KEY, RequestInfo
from widerank.transports.http.responses import json_response
from widerank.transports.limits import USABLE_ID

Endpoint = Callable[[Request], Awaitable[Response]]


class RequestMiddleware:
    """Stands between the connections and the endpoints."""

    def __init__(
        self,
        service: Service,
        app: Starlette,
        routes: Sequence[Route],
        direct: Mapping[str, Endpoint],
    ) -> None:
        """`routes` are the app's. POSTs to the `direct` paths skip the app, since its layers
        would slow small requests."""
        settings = service.settings
        self._service, self._app, self._direct = service, app, direct
        self._routes = routes
        self._state = {"service": service}
        self._host, self._prefix = settings.host, settings.path_prefix
        self._log = start_logging() if settings.access_log else None
        self._rebalancer = Rebalancer() if settings.worker_count > 1 else None

    async def respond(self, info: RequestInfo) -> Response:
        """Every error becomes an answer. Call `note` once the answer has been sent."""
        headers = info.headers
        given = headers.get(b"x-request-id")
        usable = given and USABLE_ID.fullmatch(given)
        info.request_id = usable[0].decode() if usable else new_request_id()
        if prefix := self._prefix:
            if info.path == prefix:
                info.path = "/"
                return RedirectResponse(f"{prefix}/")
            if info.path.startswith(f"{prefix}/"):
                info.path = info.path.removeprefix(prefix)
        scope = {"type": "http", "headers": headers.items(), "state": self._state, SCOPE_KEY: info}
        try:
            if not is_public(info.path):
                info.route = info.path if info.path in self._direct else self._route_of(info.path)
                check_access(self._service.keys, self._host, info, exists=bool(info.route))
            check_not_compressed(headers)
            if info.method == "POST" and (endpoint := self._direct.get(info.path)):
                response = await endpoint(Request(scope))
            else:
                response = await self._through_app(scope, info)
        except Exception as raised:
            response = _refusal(raised, info)
        if info.error_code in ("overloaded", "model_unavailable"):
            await info.backoff.hold()
        elif not info.error_code:
            info.backoff.reset()
        if self._rebalancer and self._rebalancer.should_close(info):
            info.keep_alive = False
        return response

    def note(self, info: RequestInfo, status: int) -> None:
        if is_public(info.path):
            return
        if tracer := self._service.tracer:
            traceparent = info.headers.get(b"traceparent", b"").decode("latin-1")
            if tracer.sample(info, traceparent):
                self._export(tracer, info, status)
        if self._log:
            self._log.put(access_line(info, info.route, status))

    def _export(self, tracer: Tracer, info: RequestInfo, status: int) -> None:
        attributes: dict[str, str | int] = {
            "http.request.method": info.method,
            "http.response.status_code": status,
        }
        if route := info.route:
            attributes["http.route"] = route
        tracestate = info.headers.get(b"tracestate", b"").decode("latin-1")
        tracer.export(info, f"{info.method} {route}".strip(), attributes, status >= 500, tracestate)

    def _route_of(self, path: str) -> str:
        """The pattern that matches a path, whatever the method. Empty if none does."""
        return next((route.path for route in self._routes if route.path_regex.match(path)), "")

    async def _through_app(self, scope: Scope, info: RequestInfo) -> Response:
        """The app's whole answer. No endpoint streams."""
        scope.update(method=info.method, path=info.path, query_string=info.query)
        sent: list[Message] = []

        async def receive() -> Message:
            body = await read_body(Request(scope), self._service.settings.max_body_mb)
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, receive, send)
        start, *parts = sent
        response = Response(b"".join(part.get("body", b"") for part in parts), start["status"])
        response.raw_headers += [pair for pair in start["headers"] if pair[0] != b"content-length"]
        return response


def error_response(error: ApiError, path: str) -> Response:
    return json_response(failure_of(error, path), error.status, error.headers)


def _refusal(raised: Exception, info: RequestInfo) -> Response:
    error = info.refusal or as_http_error(raised, info.request_id)
    info.error_code = error.error.code
    info.body = None  # The answer may be held back, and nothing would bound the bodies that wait.
    if not is_public(info.path):
        count_refusal(error.status, error.error.code, info.model)
    return error_response(error, info.path)
