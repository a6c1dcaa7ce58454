"""One client's HTTP/2 connection: its calls, its timeouts, and its share of the worker's limits."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from typing import Any

from jh2.events import (
    ConnectionTerminated,
    DataReceived,
    RemoteSettingsChanged,
    RequestReceived,
    StreamEnded,
    StreamReset,
    WindowUpdated,
)
from jh2.exceptions import ProtocolError

from widerank.serving.settings import Settings
from widerank.transports.errors import out_of_buffers
from widerank.transports.grpc.call import Call
from widerank.transports.grpc.http2 import Http2, going_away
from widerank.transports.pool import ConnectionPool
from widerank.transports.unread import unread_seconds

_PIECE_BYTES = 8 << 10
_TURN = 0.003  # Seconds of parsing after which other work gets its chance.
_LAST_CALL_SECONDS = 0.5
_HTTP1 = re.compile(rb"(GET|HEAD|POST|PUT|PATCH) /")
_WRONG_PORT = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n"
    b'{"error":{"code":"invalid_http","message":"this port is for gRPC; send HTTP to --port"}}'
)


class Connection(asyncio.Protocol):
    def __init__(
        self, pool: ConnectionPool, settings: Settings, answer: Callable[[Call], Awaitable[None]]
    ) -> None:
        self.settings = settings
        self.http2 = Http2()
        self.closing = False
        """Whether the client has been told to open no more calls here."""
        self._pool = pool
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._calls: dict[int, Call] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._unparsed = bytearray()
        self._arrival = self._last_active = perf_counter()
        self._has_spoken = self._kept_waiting = self._may_close = False
        self._write_timer: asyncio.TimerHandle | None = None

    @property
    def working(self) -> bool:
        """Whether the client is waiting for the server, and not the other way round."""
        return any(not call.receiving for call in self._calls.values())

    @property
    def draining(self) -> bool:
        return self.closing or self._pool.server_state.lame_duck

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        # uvloop's own stand-in for the socket makes a real one for every call.
        self._socket = socket.socket(fileno=transport.get_extra_info("socket").fileno())
        self._idle_timer = self._loop.call_later(self.settings.keep_alive_s, self._close_if_idle)
        self._pool.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._socket.detach()  # The transport closes the file.
        self._abandon_all()
        self._idle_timer.cancel()
        if self._write_timer:
            self._write_timer.cancel()
        self._pool.remove(self)

    # Reading

    def data_received(self, data: bytes) -> None:
        if self.transport.is_closing():
            return
        self._pool.mark_active(self)
        if not self._has_spoken and _HTTP1.match(data):
            self.transport.write(_WRONG_PORT)
            self.transport.close()
            return
        self._has_spoken = True
        if not self._unparsed:
            unread = unread_seconds(self._socket)
            self._arrival, self._kept_waiting = perf_counter() - unread, unread > 0
        self._unparsed += data
        self._parse()

    def _parse(self) -> None:
        """Take in every call that has come, so that the scheduler can plan them together."""
        if self._write_timer or self.transport.is_closing():
            return
        unparsed, end = self._unparsed, perf_counter() + _TURN
        try:
            while unparsed and perf_counter() < end:
                piece = bytes(unparsed[:_PIECE_BYTES])
                del unparsed[:_PIECE_BYTES]
                for event in self.http2.receive_data(piece):
                    self._handle(event)
        except ProtocolError:
            self._close()
            return
        if unparsed:
            self.transport.pause_reading()
            self._loop.call_soon(self._resume_parsing)
        self.flush()
        self._report_buffered()

    def _resume_parsing(self) -> None:
        if not (self._write_timer or self.transport.is_closing()):
            self.transport.resume_reading()
            self._parse()

    def _handle(self, event: Any) -> None:
        call = self._calls.get(getattr(event, "stream_id", 0))
        match event:
            case RequestReceived():
                self._start(event.stream_id, event.headers)
            case DataReceived():
                self.http2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                if call:
                    call.receive(event.data)
            case StreamEnded() if call:
                call.receiving = False
                call.wake()
            case StreamReset() if call:
                self._abandon(event.stream_id)
            case WindowUpdated() | RemoteSettingsChanged():
                self._wake_senders([call] if call else self._calls.values())
            case ConnectionTerminated():
                raise ProtocolError("jh2 sends nothing after the client's GOAWAY")

    def _report_buffered(self) -> None:
        arriving = [len(call.received) for call in self._calls.values() if call.receiving]
        self._pool.set_buffered(self, sum(arriving))

    def refuse_for_memory(self) -> None:
        for call in self._calls.values():
            if call.receiving:
                call.refuse(out_of_buffers())

    # Answering

    def _start(self, stream_id: int, headers: Any) -> None:
        call = self._calls[stream_id] = Call(self, stream_id, headers, self._arrival)
        call.kept_waiting = self._kept_waiting
        self._tasks[stream_id] = self._loop.create_task(self._run(stream_id, call))

    async def _run(self, stream_id: int, call: Call) -> None:
        try:
            await self._answer(call)
        finally:
            del self._calls[stream_id], self._tasks[stream_id]
            self._last_active = perf_counter()
            if call.receiving:
                self._report_buffered()
            if self._may_close and not self._calls:
                self._close()

    def _abandon(self, stream_id: int) -> None:
        self._calls[stream_id].gone = True
        # Not at once: a task that is cancelled before it starts would never log its call.
        self._loop.call_soon(self._tasks[stream_id].cancel)

    def _abandon_all(self) -> None:
        for stream_id, call in self._calls.items():
            if not call.gone:
                self._abandon(stream_id)

    def _wake_senders(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if not call.receiving:
                call.wake()

    def flush(self, frames: bytes = b"") -> None:
        """Writes what jh2 has ready, and then `frames`."""
        if (data := self.http2.data_to_send() + frames) and not self.transport.is_closing():
            self.transport.write(data)

    def pause_writing(self) -> None:
        """A client that does not take its answers gets no new calls, and is dropped in the end."""
        self.transport.pause_reading()
        timeout = self.settings.read_timeout_s
        self._write_timer = self._loop.call_later(timeout, self.transport.abort)

    def resume_writing(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
            self._write_timer = None
        self._loop.call_soon(self._resume_parsing)

    # Closing

    def retire(self, within: float) -> None:
        """Draining has begun. Only watchers of health are told: a client that was sent away now
        could well connect here again."""
        self._wake_senders(self._calls.values())

    def shutdown(self) -> None:
        """Tell the client to go elsewhere. Calls that are already on their way are answered."""
        if self.closing or self.transport.is_closing():
            return
        self.closing = True
        self._wake_senders(self._calls.values())
        self.flush(going_away())
        self._loop.call_later(_LAST_CALL_SECONDS, self._close_when_answered)

    def _close_if_idle(self) -> None:
        left: float = self.settings.keep_alive_s
        if not self._calls:
            left -= perf_counter() - self._last_active
        if left > 0.001:  # The loop's timers are no finer.
            self._idle_timer = self._loop.call_later(left, self._close_if_idle)
        else:
            self.shutdown()

    def _close_when_answered(self) -> None:
        self._may_close = True
        if not self._calls:
            self._close()

    def _close(self) -> None:
        self._abandon_all()
        if not self.transport.is_closing():
            self.http2.close_connection()
            self.flush()
            self.transport.close()
