"""What ASGI does not tell an app: when a request arrived, and whether its client is still there."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar, cast

import msgspec
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from widerank.scheduling.job import Job
from widerank.transports.http.errors import Error, Failure

_KEY = "widerank.info"
_LAST_CALL_SECONDS = 0.5


@dataclass(slots=True)
class RequestInfo:
    """One HTTP request. Times are on `time.perf_counter`'s clock."""

    arrival: float
    draining: bool
    received: bool = False
    """Whether its last byte has been read."""
    request_id: str = ""
    error_code: str | None = None
    job: Job | None = None


def request_info(scope: Scope) -> RequestInfo:
    info: RequestInfo = scope[_KEY]
    return info


def whole_answer(status: int, headers: bytes, json: bytes) -> bytes:
    head = b"%b%b\r\ncontent-type: application/json\r\n" % (STATUS_LINE[status], headers)
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(json), json)


class Connection(HttpToolsProtocol):
    """uvicorn's connection, with a `RequestInfo` in each scope and a limit on the time to send."""

    read_timeout = 10.0
    turn_away: ClassVar[Callable[[bytes, Scope], bytes | None]]
    """Given a POST's URL, the answer from `whole_answer` if it is to be shed. That saves the task
    and the second write of shedding it in the app, and under overload most requests are shed."""
    _refusal: bytes | None = None
    _info: RequestInfo | None = None
    _reading: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_clock()  # uvicorn starts it only after a first answer.

    def _start_idle_clock(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._info and not self._info.received and self._reading is None:
            self._reading = self.loop.call_later(self.read_timeout, self._too_slow)
        elif self._reading is None and self._all_answered():
            self._start_idle_clock()  # uvicorn stops it on any byte, even one of no request.

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._info = RequestInfo(perf_counter(), self.server_state.lame_duck)
        cast(dict[str, Any], self.scope)[_KEY] = self._info

    def on_headers_complete(self) -> None:
        refusal = self._is_plain_post() and Connection.turn_away(self.url, cast(Scope, self.scope))
        if refusal:
            self._refusal = refusal
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._refusal:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._info:
            self._info.received = True
        self._stop_clock()
        if self._refusal:
            self.transport.write(self._refusal)
            self._refusal = None  # `data_received` goes on to start the idle clock.
        else:
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._info and self._info.job:
            self._info.job.abandoned = True
        self._stop_clock()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        if self.cycle is None:
            # Just accepted, so its request is on the way. uvicorn would reset it.
            self.deadline = 0
            self.loop.call_later(_LAST_CALL_SECONDS, super().shutdown)
        else:
            super().shutdown()

    def _all_answered(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _is_plain_post(self) -> bool:
        """One that is next in line to be answered, on a connection that stays open."""
        return (
            self._all_answered()
            and self.parser.get_method() == b"POST"
            and self.parser.get_http_version() == "1.1"
            and self.parser.should_keep_alive()
            and not (self.expect_100_continue or self.parser.should_upgrade())
            and not (self.flow.write_paused or self.server_state.lame_duck)
        )

    def _stop_clock(self) -> None:
        if self._reading:
            self._reading.cancel()
            self._reading = None

    def _too_slow(self) -> None:
        answered = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if not answered:
            message = f"the request did not arrive whole within {self.read_timeout:g} s; resend it"
            body = msgspec.json.encode(Failure(Error("timeout", message)))
            self.transport.write(whole_answer(408, b"connection: close", body))
        self.transport.close()
