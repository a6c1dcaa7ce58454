"""What happens around every request: its id, access, errors as answers, and the access log."""

import re
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from widerank.errors import OverloadedError
from widerank.scheduling.ranker import new_request_id
from widerank.scheduling.scheduler import NO_ROOM, Scheduler
from widerank.telemetry.logs import LogWriter
from widerank.telemetry.metrics import count_refusal
from widerank.transports.http.access import Access, is_public
from widerank.transports.http.bodies import check_not_compressed, json_response
from widerank.transports.http.errors import Failure, as_api_error, failure_of
from widerank.transports.http.server.connection import RequestInfo, request_info, whole_answer

USABLE_ID = re.compile(rb"[!-~]{1,200}")
_NO_ROOM = as_api_error(OverloadedError(NO_ROOM), "")

Endpoint = Callable[[Request], Awaitable[Response]]


class RequestMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        log: LogWriter | None,
        express: Mapping[str, Endpoint],
        scheduler: Scheduler,
        prefix: str,
    ) -> None:
        """POSTs to the `express` paths skip FastAPI's routing, which small requests would feel.
        Every path is also served under `prefix`."""
        self._express = express
        self._app = app
        self._access = access
        self._log = log
        self._scheduler = scheduler
        self._prefix = prefix
        self._rank_urls = (b"/v1/rank", f"{prefix}/v1/rank".encode())

    def turn_away(self, url: bytes, scope: Scope) -> bytes | None:
        """See `TurnAway`."""
        if not self._scheduler.full or url not in self._rank_urls:
            return None
        info = request_info(scope)
        _identify(info, dict(scope["headers"]))
        info.error_code = _NO_ROOM.error.code
        count_refusal(_NO_ROOM.status)
        self._note(info, "/v1/rank", _NO_ROOM.status)
        retry = _NO_ROOM.headers["Retry-After"]
        headers = f"retry-after: {retry}\r\nx-request-id: {info.request_id}".encode()
        return whole_answer(_NO_ROOM.status, headers, msgspec.json.encode(Failure(_NO_ROOM.error)))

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
        status = 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                identity = (b"x-request-id", info.request_id.encode())
                message["headers"] = [*message.get("headers", ()), identity]
            await send(message)

        try:
            self._access.check(path, headers)
            check_not_compressed(headers)
            if scope["method"] == "POST" and (endpoint := self._express.get(path)):
                response = await endpoint(Request(scope, receive))
                await response(scope, receive, send_with_id)
            else:
                await self._app(scope, receive, send_with_id)
        except Exception as raised:
            if status:
                raise
            await _refusal(raised, path, info)(scope, receive, send_with_id)
        self._note(info, path, status)
        info.job = None  # An idle connection must not keep a request's arrays, or its version.
        return None

    def _note(self, info: RequestInfo, path: str, status: int) -> None:
        if self._log and not is_public(path):
            job = info.job if status == 200 else None
            self._log.write(
                "info" if status < 400 else "warning",
                "request",
                request_id=info.request_id,
                path=path[:100],
                status=status,
                error=info.error_code,
                ms=round((perf_counter() - info.arrival) * 1000, 3),
                version=job and job.engine.number,
                candidates=job and job.size,
                scored=job and job.claimed,
            )


def _identify(info: RequestInfo, headers: Mapping[bytes, bytes]) -> None:
    given = headers.get(b"x-request-id", b"")
    info.request_id = given.decode() if USABLE_ID.fullmatch(given) else new_request_id()


def _refusal(raised: Exception, path: str, info: RequestInfo) -> Response:
    error = as_api_error(raised, info.request_id)
    info.error_code = error.error.code
    if not is_public(path):
        count_refusal(error.status)
    return json_response(failure_of(error, path), error.status, error.headers)
