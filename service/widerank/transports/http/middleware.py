"""What happens around every request: its id, access, errors as answers, and the access log."""

import re
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from widerank.scheduling.caller import new_request_id
from widerank.serving.service import Service
from widerank.telemetry.logs import LogWriter
from widerank.telemetry.metrics import count_refusal
from widerank.telemetry.record import access_line
from widerank.transports.http.access import check_access, is_public
from widerank.transports.http.bodies import check_not_compressed, json_response
from widerank.transports.http.errors import as_api_error, failure_of
from widerank.transports.http.rebalancing import Rebalancer
from widerank.transports.http.request import RequestInfo, request_info

USABLE_ID = re.compile(rb"[!-~]{1,200}")

Endpoint = Callable[[Request], Awaitable[Response]]


class RequestMiddleware:
    """The innermost of the app's middleware, so that any other sees every request and answer."""

    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        log: LogWriter | None,
        direct: Mapping[str, Endpoint],
        prefix: str,
        rebalancer: Rebalancer | None,
    ) -> None:
        """POSTs to the `direct` paths skip FastAPI's routing, which small requests would feel.
        Every path is also served under `prefix`."""
        self._direct = direct
        self._app = app
        self._service = service
        self._log = log
        self._prefix = prefix
        self._rebalancer = rebalancer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if prefix := self._prefix:
            if scope["path"] == prefix:
                return await RedirectResponse(f"{prefix}/")(scope, receive, send)
            if scope["path"].startswith(f"{prefix}/"):
                scope["path"] = scope["path"].removeprefix(prefix)
        info, headers, path = request_info(scope), dict(scope["headers"]), scope["path"]
        _identify(info, headers)
        status, refusal = 0, None

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                identity = (b"x-request-id", info.request_id.encode())
                message["headers"] = [*message.get("headers", ()), identity]
                if self._rebalancer and self._rebalancer.should_close(info):
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            if not is_public(path):
                check_access(self._service.keys, self._service.settings.host, path, headers, info)
            check_not_compressed(headers)
            if scope["method"] == "POST" and (endpoint := self._direct.get(path)):
                response = await endpoint(Request(scope, receive))
                await response(scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except Exception as raised:
            if status:
                raise
            refusal = _refusal(raised, path, info)
        if refusal:
            if info.error_code in ("overloaded", "model_unavailable"):
                await info.backoff.hold()
            await refusal(scope, receive, send_with_id)
        else:
            info.backoff.reset()
        self._note(info, scope, path, status)
        info.result = None  # An idle connection must not keep a request's arrays, or its version.
        return None

    def _note(self, info: RequestInfo, scope: Scope, path: str, status: int) -> None:
        if is_public(path):
            return
        if tracer := self._service.tracer:
            headers = dict(scope["headers"])
            if tracer.sample(info, headers.get(b"traceparent", b"").decode("latin-1")):
                method = scope["method"]
                attributes = {"http.request.method": method, "http.response.status_code": status}
                tracestate = headers.get(b"tracestate", b"").decode("latin-1")
                tracer.export(info, method, attributes, status >= 500, tracestate)
        if self._log:
            self._log.put(access_line(info, path, status))


def _identify(info: RequestInfo, headers: Mapping[bytes, bytes]) -> None:
    given = headers.get(b"x-request-id", b"")
    info.request_id = given.decode() if USABLE_ID.fullmatch(given) else new_request_id()


def _refusal(raised: Exception, path: str, info: RequestInfo) -> Response:
    error = info.refusal or as_api_error(raised, info.request_id)
    info.error_code = error.error.code
    if not is_public(path):
        count_refusal(401 if error.status == 403 else error.status, info.model)
    return json_response(failure_of(error, path), error.status, error.headers)
