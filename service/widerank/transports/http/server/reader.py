"""Parses a connection's requests as uvicorn does, but with limits on headers and on pipelining."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from widerank.transports.http.errors import ApiError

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


class RequestReader(HttpToolsProtocol):
    """The base of `Connection`, which calls `_parse` and answers any `ApiError` that it raises."""

    __slots__ = ("_body_size", "_head_size", "_in_body", "_receiving")

    flow: _Flow

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._receiving = False
        """Whether a request has begun to arrive and has not ended."""
        self._in_body = False
        self._head_size = 0
        """Bytes since the last request or piece of body: the URL and headers, or trailers."""
        self._body_size = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)

    def _parse(self, data: bytes) -> None:
        """Parse until the client is a request ahead of its answers, and keep the rest for later."""
        data, start = self.flow.unparsed + data, 0
        while start < len(data) and not self._client_is_ahead():
            piece = data[start : start + (self._body_slice() if self._in_body else _SLICE)]
            self._head_size += len(piece)
            try:
                start += self._feed(piece)
            except httptools.HttpParserError:
                raise ApiError(400, "invalid_http", "the request is not valid HTTP/1.1") from None
            if self._head_size and self._head_memory() > _MAX_HEAD:
                message = f"the URL and headers are over {_MAX_HEAD >> 10} KiB; send less"
                status = 414 if self._receiving and not self.headers else 431
                raise ApiError(status, "too_large", message)
        self.flow.unparsed = data[start:]

    def _feed(self, piece: bytes) -> int:
        """Returns how many of its bytes were parsed."""
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade()
            return int(upgrade.args[0])
        return len(piece)

    def _client_is_ahead(self) -> bool:
        return bool(self.pipeline) or (self.flow.write_paused and not self._in_body)

    def _body_slice(self) -> int:
        declared = int(dict(self.headers).get(b"content-length", 0))
        return max(_SLICE, declared - self._body_size)

    def _head_memory(self) -> int:
        return self._head_size + _HEADER_OVERHEAD * len(self.headers if self._receiving else ())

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
        super().on_message_complete()
