"""One client's connection: its answers, its timeouts, and its share of the worker's limits.

One task answers all of a connection's requests, in order. A task, a scope and messages for each
request, as ASGI has them, would nearly double what HTTP adds to a small request.
"""

import asyncio
import socket
from collections.abc import Callable
from io import BytesIO
from time import perf_counter
from typing import cast

from widerank.transports.errors import ApiError, out_of_buffers, too_slow
from widerank.transports.http.backoff import Backoff
from widerank.transports.http.middleware import RequestMiddleware, error_response
from widerank.transports.http.request import RequestInfo
from widerank.transports.http.server.reader import RequestReader
from widerank.transports.http.server.writer import CONTINUE, written
from widerank.transports.pool import ConnectionPool
from widerank.transports.unread import unread_seconds

_LAST_CALL_SECONDS = 0.5


class Connection(asyncio.Protocol):
    def __init__(self, pool: ConnectionPool, middleware: RequestMiddleware) -> None:
        self._pool, self._state, self._middleware = pool, pool.server_state, middleware
        self._loop = asyncio.get_running_loop()
        self._backoff = Backoff()
        self._task: asyncio.Task[None] | None = None
        self._wakeup: asyncio.Future[None] | None = None
        """What the task waits for: more data, room to write, or the connection's end."""
        self._last_active = perf_counter()
        self._buffered = 0
        self._write_paused = False
        self._closing = False
        """Whether the next answer is the last."""
        self._ended = False
        """Whether the client has left or been refused."""
        self._timed_request = 0
        """Which request the read timer is for, counted from 1."""
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    @property
    def working(self) -> bool:
        """Whether the client is waiting for the server, and not the other way round."""
        requests = self._reader.requests
        return bool(requests) and requests[0].is_whole and not self._write_paused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # uvloop's own stand-in for the socket makes a real one for every call.
        self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self._reader = RequestReader(self._new_request)
        self._idle_timer = self._loop.call_later(self._pool.keep_alive, self._close_if_idle)
        self._pool.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket.detach()  # The transport closes the file.
        self._end()
        self._set_read_timer(None)
        if self._write_timer:
            self._write_timer.cancel()
        self._pool.remove(self)

    # Shutting down. uvicorn calls these.

    def retire(self, within: float) -> None:
        self._closing = True

    def shutdown(self) -> None:
        self._closing = True
        if self._ended or (self._task and not self._reader.requests):
            self._close()
        elif not self._task:
            # Just accepted, so its request is on the way.
            self._idle_timer.cancel()
            self._idle_timer = self._loop.call_later(_LAST_CALL_SECONDS, self._close_if_unused)

    def _close_if_unused(self) -> None:
        if not self._reader.requests:
            self._close()

    def _close(self) -> None:
        self.transport.close()
        if not (self.transport.can_write_eof() or self._write_paused):
            # TLS waits for the client to close too, which an idle one does not do.
            self._loop.call_later(_LAST_CALL_SECONDS, self.transport.abort)

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._ended:
            return
        reader = self._reader
        self._pool.mark_active(self)
        try:
            reader.parse(data, self._write_paused)
        except ApiError as error:
            self._refuse(error)
            return
        if reader.requests:
            self._wake()
        if reader.receiving or reader.unparsed or self._buffered or self._read_timer:
            self._limit_unfinished()

    def _limit_unfinished(self) -> None:
        """Bound the time and memory that a request takes while it is arriving."""
        reader = self._reader
        if reader.unparsed:
            self.transport.pause_reading()
        # Only time in which the server waits for the client counts, and only for one request.
        waited_for = reader.begun if reader.receiving and not reader.unparsed else 0
        if waited_for != self._timed_request:
            self._timed_request = waited_for
            self._set_read_timer(self._too_slow if waited_for else None, self._pool.read_timeout)
        self._buffered = reader.held_bytes()
        self._pool.set_buffered(self, self._buffered)

    def _resume_parsing(self) -> None:
        if self._reader.unparsed and not self.transport.is_closing():
            self.data_received(b"")
            if not self._reader.unparsed:
                self.transport.resume_reading()

    def _new_request(self) -> RequestInfo:
        unread = unread_seconds(self._socket)
        request = RequestInfo(
            perf_counter() - unread,
            headers={},
            body=BytesIO(),
            backoff=self._backoff,
            wait_for_body=self._wait_for_body,
        )
        request.kept_waiting, request.draining = unread > 0, self._state.lame_duck
        return request

    def _wait_for_body(self) -> asyncio.Future[None]:
        request = self._reader.requests[0]
        if _expects_continue(request) and not self.transport.is_closing():
            request.headers[b"expect"] = b""
            self.transport.write(CONTINUE)
        self._wakeup = self._loop.create_future()
        return self._wakeup

    # Answering

    def _wake(self) -> None:
        if wakeup := self._wakeup:
            self._wakeup = None
            if not wakeup.cancelled():
                wakeup.set_result(None)
        elif self._task is None and self._reader.requests:
            self._task = self._loop.create_task(self._serve())
            self._state.tasks.add(self._task)
            self._task.add_done_callback(self._state.tasks.discard)

    async def _serve(self) -> None:
        reader, requests = self._reader, self._reader.requests
        try:
            while requests or not self._ended:
                if requests and not self._write_paused:
                    await self._answer(requests[0])
                    if requests or reader.unparsed:
                        self._resume_parsing()
                        await asyncio.sleep(0)  # A client that pipelines must not hold the loop.
                else:
                    self._wakeup = self._loop.create_future()
                    await self._wakeup
        except BaseException:
            self.transport.abort()
            raise

    async def _answer(self, request: RequestInfo) -> None:
        response = await self._middleware.respond(request)
        self._reader.requests.popleft()
        request.body = None  # If more of it comes, that is dropped.
        if not (self._ended or self.transport.is_closing()):
            request.keep_alive &= not self._closing
            if not request.is_whole and _expects_continue(request):
                request.keep_alive = False  # Its body may or may not follow.
            self.transport.write(written(response, request, self._state.default_headers))
            if not request.keep_alive:
                self._end()
                if request.is_whole:
                    self.transport.close()
                else:
                    self._close_after_reading()
        self._middleware.note(request, response.status_code)
        self._state.total_requests += 1
        self._last_active = perf_counter()

    def pause_writing(self) -> None:
        self._write_paused = True
        self._expect_reading(None)

    def resume_writing(self) -> None:
        self._write_paused = False
        if self._write_timer:
            self._write_timer.cancel()
        self._loop.call_soon(self._resume_parsing)
        self._wake()

    # Giving up on a client

    def _close_if_idle(self) -> None:
        left: float = self._pool.keep_alive
        if not (self._reader.requests or self._reader.receiving or self._write_paused):
            left -= perf_counter() - self._last_active
        if left > 0.001:  # The loop's timers are no finer.
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self._close()

    def _set_read_timer(self, action: Callable[[], None] | None, seconds: float = 0) -> None:
        if self._read_timer:
            self._read_timer.cancel()
        self._read_timer = self._loop.call_later(seconds, action) if action else None

    def _expect_reading(self, unsent_before: int | None) -> None:
        """Drop a client that takes nothing of its answers for a whole timeout."""
        unsent = self.transport.get_write_buffer_size()
        if unsent == unsent_before:
            self.transport.abort()
        else:
            timeout = self._pool.read_timeout
            self._write_timer = self._loop.call_later(timeout, self._expect_reading, unsent)

    def _too_slow(self) -> None:
        self._refuse(too_slow(self._pool.read_timeout))

    def refuse_for_memory(self) -> None:
        self._refuse(out_of_buffers())

    def _refuse(self, error: ApiError) -> None:
        """End the connection, with `error` as the answer unless its request has had one."""
        requests = self._reader.requests
        answered = self._reader.in_body and not requests
        request = requests[0] if requests else self._new_request()
        request.refusal, request.keep_alive = error, False
        self._end()
        if self.transport.is_closing():
            return
        if not answered:
            response = error_response(error, request.path)
            self.transport.write(written(response, request, self._state.default_headers))
        self._close_after_reading()

    def _close_after_reading(self) -> None:
        """Closing with data unread would reset the connection, and the client could lose its
        answer. So what it still sends is read and dropped, for a while."""
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.transport.resume_reading()
        linger = _LAST_CALL_SECONDS if self._closing else self._pool.read_timeout
        self._set_read_timer(self.transport.abort, linger)

    def _end(self) -> None:
        """Drop every request that has no answer yet. The oldest is still logged."""
        if self._ended:
            return
        self._ended, self._write_paused = True, False
        self._set_read_timer(None)
        self._idle_timer.cancel()
        self._reader.stop()
        self._pool.set_buffered(self, 0)
        for request in self._reader.requests:
            request.gone, request.body = True, None
        self._wake()


def _expects_continue(request: RequestInfo) -> bool:
    """Whether the client waits to be told to send the body."""
    return request.headers.get(b"expect", b"").lower() == b"100-continue"
