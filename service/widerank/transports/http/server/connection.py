"""One client's connection: uvicorn's, with limits on what a client can make it hold or wait for.

It also tells the app what ASGI does not: when a request arrived, and whether its client has left.
"""

import asyncio
import socket
from time import perf_counter
from typing import Any, cast

import httptools
import msgspec
from starlette.types import Scope
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from widerank.transports.http.backoff import Backoff
from widerank.transports.http.errors import ApiError, failure_of
from widerank.transports.http.request import SCOPE_KEY, RequestInfo, request_info
from widerank.transports.http.server.pool import ConnectionPool
from widerank.transports.http.server.unread import unread_seconds
from widerank.transports.http.server.writer import AnswerWriter

_LAST_CALL_SECONDS = 0.5
_MAX_HEAD = 64 << 10
_HEADER_OVERHEAD = 128
"""About the memory that a parsed header takes besides its text. It counts towards `_MAX_HEAD`."""
_SLICE = 2048
"""Bytes parsed at a time outside a body. One read can hold ten thousand pipelined requests."""


class _Flow(FlowControl):
    """uvicorn resumes reading whenever the app asks for a body, however far ahead the client is."""

    unparsed = b""

    def resume_reading(self) -> None:
        if self.read_paused and not self.unparsed:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    # With these in its `__dict__` too, an instance would have over 30 attributes, and CPython
    # would read every one of them more slowly.
    __slots__ = (
        "_backoff",
        "_body_size",
        "_buffered",
        "_head_size",
        "_in_body",
        "_last_active",
        "_pool",
        "_read_timer",
        "_receiving",
        "_refused",
        "_running",
        "_socket",
        "_write_timer",
        "_writer",
    )

    flow: _Flow

    def __init__(self, pool: ConnectionPool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pool = pool
        self._backoff = Backoff()
        self._running: RequestResponseCycle | None = None
        """The request that the app got last. `cycle` is the one parsed last."""
        self._receiving = False
        """Whether a request has begun to arrive and has not ended."""
        self._in_body = False
        self._head_size = 0
        """Bytes since the last request or piece of body: the URL and headers, or trailers."""
        self._body_size = 0
        self._buffered = 0
        self._last_active = perf_counter()
        self._refused = False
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
        self.flow = _Flow(transport)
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
            self._parse(self.flow.unparsed + data)
        except httptools.HttpParserError:
            self._refuse(ApiError(400, "invalid_http", "the request is not valid HTTP/1.1"))
        if self._refused:
            return
        if self.flow.unparsed:
            self.flow.pause_reading()
            self._stop_read_timer()
        elif self._receiving and self._read_timer is None:
            self._read_timer = self.loop.call_later(self._pool.read_timeout, self._too_slow)
        if self._buffered or self._receiving or self.flow.unparsed:
            self._report_buffered()

    def _parse(self, data: bytes) -> None:
        """Parse until the client is a request ahead of its answers, and keep the rest for later."""
        start = 0
        while start < len(data) and not self._client_is_ahead():
            piece = data[start : start + (self._body_slice() if self._in_body else _SLICE)]
            self._head_size += len(piece)
            try:
                self.parser.feed_data(piece)
                start += len(piece)
            except httptools.HttpParserUpgrade as upgrade:
                start += upgrade.args[0]
                self._decline_upgrade()
            if self._head_size and self._head_memory() > _MAX_HEAD:
                message = f"the URL and headers are over {_MAX_HEAD >> 10} KiB; send less"
                status = 414 if self._receiving and not self.headers else 431
                return self._refuse(ApiError(status, "too_large", message))
        self.flow.unparsed = data[start:]
        return None

    def _client_is_ahead(self) -> bool:
        return bool(self.pipeline) or (self.flow.write_paused and not self._in_body)

    def _body_slice(self) -> int:
        declared = int(dict(self.headers).get(b"content-length", 0))
        return max(_SLICE, declared - self._body_size)

    def _head_memory(self) -> int:
        return self._head_size + _HEADER_OVERHEAD * len(self.headers if self._receiving else ())

    def _report_buffered(self) -> None:
        self._buffered = len(self.flow.unparsed)
        if self._receiving:
            self._buffered += self._head_memory() + sum(len(n) + len(v) for n, v in self.headers)
            if self._in_body and not self._all_answered():  # An answered one's body is dropped.
                self._buffered += self._body_size
        self._pool.set_buffered(self, self._buffered)

    def _decline_upgrade(self) -> None:
        """The parser skips the body of a request that offers another protocol, as Java's client
        does with h2c. Parse the request again without the offer, and so answer it in HTTP/1.1."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise httptools.HttpParserError
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's has.
        self.parser.feed_data(
            b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(lines))
        )

    # The parser's callbacks

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        unread = unread_seconds(self._socket)
        info = RequestInfo(
            perf_counter() - unread,
            kept_waiting=unread > 0,
            backoff=self._backoff,
            draining=self.server_state.lame_duck,
        )
        cast(dict[str, Any], self.scope)[SCOPE_KEY] = info

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._in_body, self._head_size, self._body_size = True, 0, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        self._body_size += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._in_body:
            return  # It offers an upgrade, and is about to be parsed again.
        self._receiving, self._in_body, self._head_size = False, False, 0
        self._stop_read_timer()
        super().on_message_complete()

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
        self._abandon()
        self._refused = True
        self._pool.set_buffered(self, 0)
        if self.transport.is_closing():
            return
        if not answered:
            lines = (f"{name}: {value}\r\n".lower() for name, value in error.headers.items())
            headers = "".join(lines).encode() + b"connection: close"
            path = self.scope.get("path", "") if self._receiving else ""
            body = msgspec.json.encode(failure_of(error, path))
            head = STATUS_LINE[error.status] + headers + b"\r\ncontent-type: application/json"
            self.transport.write(b"%b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(body), body))
        # Closing with data unread would reset the connection, and the client could lose the
        # answer. So what it still sends is read and dropped, for a while.
        self.transport.write_eof()
        self.flow.resume_reading()
        self._read_timer = self.loop.call_later(self._pool.read_timeout, self.transport.abort)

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
