"""One call, which is one HTTP/2 stream: a message in, then messages and a status out."""

import asyncio
import re
import struct
from typing import TYPE_CHECKING

from widerank.errors import AbandonedError
from widerank.telemetry.record import RequestRecord
from widerank.transports.errors import ApiError, too_slow
from widerank.transports.grpc.status import Headers

if TYPE_CHECKING:
    from widerank.transports.grpc.connection import Connection

_PREFIX = struct.Struct(">?I")  # Of each message: whether it is compressed, and its length.
_RESPONSE_HEADERS = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
_MILLISECONDS = {b"H": 3.6e6, b"M": 6e4, b"S": 1e3, b"m": 1, b"u": 1e-3, b"n": 1e-6}


class Call(RequestRecord):
    def __init__(
        self, connection: "Connection", stream_id: int, headers: Headers, arrival: float
    ) -> None:
        super().__init__(arrival)
        self.connection = connection
        self.headers = dict(headers)
        self.size = 0
        """Of its message, in bytes, once that has been read."""
        self.received = bytearray()
        self.receiving = True
        self._stream_id = stream_id
        self._refusal: ApiError | None = None
        self._answering = self._ended = False
        self._wakeup: asyncio.Future[None] | None = None

    def deadline_ms(self) -> float | None:
        """How long after its arrival the client will give up."""
        if (timeout := self.headers.get(b"grpc-timeout")) is None:
            return None
        if not (found := _TIMEOUT.fullmatch(timeout)):
            raise ApiError(
                400, "invalid_request", "grpc-timeout is not valid; send one such as 50m"
            )
        if not int(found[1]):
            raise ApiError(408, "timeout", "the deadline had passed; allow more time")
        return int(found[1]) * _MILLISECONDS[found[2]]

    # What the connection tells it

    def receive(self, data: bytes) -> None:
        if self._refusal:
            return
        self.received += data
        if len(self.received) < _PREFIX.size:
            return
        compressed, length = _PREFIX.unpack_from(self.received)
        limit_mb = self.connection.settings.max_body_mb
        if compressed:
            message = "a compressed message is not taken; send it as it is"
            self.refuse(ApiError(415, "compressed", message))
        elif length > limit_mb << 20:
            message = f"the message is over {limit_mb} MiB; send less at a time"
            self.refuse(ApiError(413, "too_large", message))
        elif len(self.received) > _PREFIX.size + length:
            self.refuse(_not_one_message())

    def refuse(self, error: ApiError) -> None:
        """Drop what has come and what will come, and have `read` raise."""
        self._refusal = error
        self.received.clear()
        self.wake()

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    # What the middleware and methods do with it

    async def read(self) -> memoryview:
        """The request's message."""
        if self.receiving and not self._refusal:
            seconds = self.connection.settings.read_timeout_s
            if not await self.woken_within(seconds):
                self.refuse(too_slow(seconds))
        if self.gone:
            raise AbandonedError("the client cancelled the call")
        if self._refusal:
            raise self._refusal
        received, self.received = self.received, bytearray()
        self.size = len(received) - _PREFIX.size
        if self.size < 0 or self.size != _PREFIX.unpack_from(received)[1]:
            raise _not_one_message()
        return memoryview(received)[_PREFIX.size :]

    async def answer(self, message: bytes) -> None:
        """Sends the only message of a successful call."""
        connection, data = self.connection, _PREFIX.pack(False, len(message)) + message
        if not self.gone and (frames := connection.http2.whole_answer(self._stream_id, data)):
            self._ended = True
            connection.flush(frames)
        else:
            await self.send(message)

    async def send(self, message: bytes) -> None:
        """Returns once the message is in the connection's buffer, which `end` flushes."""
        http2, unsent = self.connection.http2, _PREFIX.pack(False, len(message)) + message
        if not (self._answering or self.gone):
            self._answering = True
            http2.send_headers(self._stream_id, _RESPONSE_HEADERS)
        while unsent:
            if self.gone:
                raise AbandonedError("the client cancelled the call")
            room = min(
                http2.local_flow_control_window(self._stream_id), http2.max_outbound_frame_size
            )
            if room > 0:
                http2.send_data(self._stream_id, unsent[:room])
                unsent = unsent[room:]
                continue
            self.connection.flush()
            if not await self.woken_within(self.connection.settings.read_timeout_s):
                raise AbandonedError("the client does not read its answer")

    def end(self, trailers: Headers) -> None:
        if self.gone or self._ended:
            return
        http2 = self.connection.http2
        headers = trailers if self._answering else _RESPONSE_HEADERS + trailers
        http2.send_headers(self._stream_id, headers, end_stream=True)
        if self.receiving:  # With no error, this tells the client to stop sending.
            http2.reset_stream(self._stream_id)
        self.connection.flush()

    async def woken_within(self, seconds: float) -> bool:
        """Waits for the request's end, for room to send, or for the server to begin draining."""
        self._wakeup = asyncio.get_running_loop().create_future()
        done, _ = await asyncio.wait([self._wakeup], timeout=seconds)
        return bool(done)


def _not_one_message() -> ApiError:
    return ApiError(400, "invalid_request", "the request is not one whole message; send one")
