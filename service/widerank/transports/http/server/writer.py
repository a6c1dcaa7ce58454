"""Sends an answer's head and body in one system call. uvicorn writes them apart."""

import asyncio

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from widerank.transports.http.errors import ApiError, failure_of

_CONTINUE = b"HTTP/1.1 100 "


class AnswerWriter:
    """Stands for the transport of one request, and holds the head back until the body follows."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is not None:
            self._transport.write(self._head + data)
            self._head = b""
        elif data.startswith(_CONTINUE):
            self._transport.write(data)
        else:
            self._head = data

    def flush(self) -> None:
        """For an answer that has no body."""
        if self._head and not self._transport.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def is_closing(self) -> bool:
        return self._transport.is_closing()


def last_answer(error: ApiError, path: str) -> bytes:
    """The whole of an answer that ends a connection, and that does not come from the app."""
    headers = "".join(f"{name}: {value}\r\n".lower() for name, value in error.headers.items())
    head = STATUS_LINE[error.status] + headers.encode()
    head += b"connection: close\r\ncontent-type: application/json"
    body = msgspec.json.encode(failure_of(error, path))
    return b"%b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(body), body)
