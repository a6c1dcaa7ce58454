"""One client's connection: its answers, its timeouts, and its share of the worker's limits.

It also tells the app what ASGI does not: when a request arrived, and whether its client has left.
"""

import asyncio
import socket
from time import perf_counter
from typing import Any, cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from widerank.transports.http.backoff import Backoff
from widerank.transports.http.errors import ApiError
from widerank.transports.http.request import SCOPE_KEY, RequestInfo, request_info
from widerank.transports.http.server.pool import ConnectionPool
from widerank.transports.http.server.reader import RequestReader
from widerank.transports.http.server.unread import unread_seconds
from widerank.transports.http.server.writer import AnswerWriter, last_answer

_LAST_CALL_SECONDS = 0.5


class Connection(RequestReader):
    # With these in its `__dict__` too, an instance would have over 30 attributes, and CPython
    # would read every one of them more slowly.
    __slots__ = (
        "_backoff",
        "_buffered",
        "_last_active",
        "_linger",
        "_pool",
        "_read_timer",
        "_refused",
        "_running",
        "_socket",
        "_write_timer",
        "_writer",
    )

    def __init__(self, pool: ConnectionPool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pool = pool
        self._backoff = Backoff()
        self._running: RequestResponseCycle | None = None
        """The request that the app got last. `cycle` is the one parsed last."""
        self._buffered = 0
        self._last_active = perf_counter()
        self._refused = False
        self._linger = pool.read_timeout
        """How long a refused client has to read its answer."""
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    @property
    def working(self) -> bool:
        """Whether the client is waiting for the server, and not the other way round."""
        running = self._running
        if running is None or running.response_complete:
            return False
        return not (running.more_body or self.flow.write_paused)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # uvloop's own stand-in for the socket makes a real one for every call.
        self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self._close_if_idle
        )
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket.detach()  # The transport closes the file.
        self._abandon()
        self._pool.remove(self)
        if self._write_timer:
            self._write_timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._linger = _LAST_CALL_SECONDS
        if self._refused:
            self.transport.close()
        elif self.cycle is None:
            # Just accepted, so its request is on the way. uvicorn would reset it.
            self.deadline = 0
            self.loop.call_later(_LAST_CALL_SECONDS, super().shutdown)
        else:
            super().shutdown()

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._pool.mark_active(self)
        try:
            self._parse(data)
        except ApiError as error:
            self._refuse(error)
            return
        if self.flow.unparsed:
            self.flow.pause_reading()
            self._stop_read_timer()
        elif self._receiving and self._read_timer is None:
            self._read_timer = self.loop.call_later(self._pool.read_timeout, self._too_slow)
        if self._buffered or self._receiving or self.flow.unparsed:
            self._report_buffered()

    def _report_buffered(self) -> None:
        self._buffered = len(self.flow.unparsed)
        if self._receiving:
            self._buffered += self._head_memory() + sum(len(n) + len(v) for n, v in self.headers)
            if self._in_body and not self._all_answered():  # An answered one's body is dropped.
                self._buffered += self._body_size
        self._pool.set_buffered(self, self._buffered)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        unread = unread_seconds(self._socket)
        info = RequestInfo(
            perf_counter() - unread,
            kept_waiting=unread > 0,
            backoff=self._backoff,
            draining=self.server_state.lame_duck,
        )
        cast(dict[str, Any], self.scope)[SCOPE_KEY] = info

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._read_timer and not self._receiving:
            self._stop_read_timer()

    # Answering

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        self._writer = AnswerWriter(self.transport)
        cycle.transport = cast(asyncio.Transport, self._writer)
        super()._start_asgi_task(cycle, app)

    def _all_answered(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def on_response_complete(self) -> None:
        """Unlike uvicorn's, it sets no idle timer: one for each request is a measurable cost."""
        self._writer.flush()
        self.server_state.total_requests += 1
        self._last_active = perf_counter()
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        if self.flow.unparsed:
            self._resume_parsing()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()
        if self.flow.unparsed:
            self.loop.call_soon(self._resume_parsing)

    def _resume_parsing(self) -> None:
        if not (self.transport.is_closing() or self._client_is_ahead()):
            self.data_received(b"")
            self.flow.resume_reading()

    # Giving up on a client

    def _close_if_idle(self) -> None:
        left: float = self.timeout_keep_alive
        if self._all_answered() and not (self._receiving or self.flow.write_paused):
            left -= perf_counter() - self._last_active
        if left > 0.001:  # The loop's timers are no finer.
            self.timeout_keep_alive_task = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()

    def _stop_read_timer(self) -> None:
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None

    def _expect_reading(self, unsent_before: int | None) -> None:
        """Drop a client that takes nothing of its answers for a whole timeout."""
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            timeout = self._pool.read_timeout
            self._write_timer = self.loop.call_later(timeout, self._expect_reading, unsent)

    def _too_slow(self) -> None:
        timeout = self._pool.read_timeout
        message = f"the request did not arrive whole within {timeout:g} s; resend it"
        self._refuse(ApiError(408, "timeout", message))

    def refuse_for_memory(self) -> None:
        message = "too many large or slow requests are arriving at once; send it again"
        self._refuse(ApiError(503, "overloaded", message))

    def _refuse(self, error: ApiError) -> None:
        """End the connection, with `error` as the answer unless another has been begun."""
        running = self._running
        answered = (
            running
            and running.response_started
            and (not running.response_complete or (self._receiving and running.scope is self.scope))
        )
        if running and not running.response_started:
            request_info(cast(Scope, running.scope)).refusal = error
        self._abandon()
        self._refused = True
        self._pool.set_buffered(self, 0)
        if self.transport.is_closing():
            return
        if not answered:
            path = self.scope.get("path", "") if self._receiving else ""
            self.transport.write(last_answer(error, path))
        # Closing with data unread would reset the connection, and the client could lose the
        # answer. So what it still sends is read and dropped, for a while.
        self.transport.write_eof()
        self.flow.resume_reading()
        self._read_timer = self.loop.call_later(self._linger, self.transport.abort)

    def _abandon(self) -> None:
        """Drop every request that has no answer yet, and what it holds."""
        self._stop_read_timer()
        self._unset_keepalive_if_required()
        self.flow.unparsed = b""
        self.pipeline.clear()
        if running := self._running:
            running.disconnected = True
            running.body.clear()
            running.message_event.set()
            request_info(cast(Scope, running.scope)).gone = True
