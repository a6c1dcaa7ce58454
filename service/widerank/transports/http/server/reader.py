"""Turns a connection's bytes into requests, with limits on headers and on pipelining."""

from collections import deque
from collections.abc import Callable
from urllib.parse import unquote

import httptools

from widerank.transports.errors import ApiError
from widerank.transports.http.request import RequestInfo

_MAX_HEAD = 64 << 10
_HEADER_OVERHEAD = 128
"""About the memory that a parsed header takes besides its text. It counts towards `_MAX_HEAD`."""
_SLICE = 2048
"""Bytes parsed at a time outside a body. One read can hold ten thousand pipelined requests."""


class RequestReader:
    def __init__(self, new_request: Callable[[], RequestInfo]) -> None:
        """`new_request` is called at each request's first byte."""
        self.requests: deque[RequestInfo] = deque()
        """Those whose headers are complete, oldest first. Remove each once it is answered."""
        self.receiving = False
        """Whether a request has begun to arrive and has not ended."""
        self.in_body = False
        self.begun = 0
        """How many requests have begun to arrive."""
        self.unparsed = b""
        self._new_request = new_request
        self._parser = self._new_parser()
        self._request: RequestInfo
        """Set only while `receiving`."""
        self._url = b""
        self._head_size = 0
        """Bytes since the last request or piece of body: the URL and headers, or trailers."""
        self._body_size = 0

    def parse(self, data: bytes, paused: bool) -> None:
        """Parse until the client is a request ahead of its answers, and keep the rest in
        `unparsed`. While `paused`, keep it all. Raises `ApiError` for bad HTTP."""
        data, start = self.unparsed + data, 0
        while start < len(data) and len(self.requests) < 2 and not paused:
            size = self._request.declared_size() - self._body_size if self.in_body else 0
            piece = data[start : start + (size if size > _SLICE else _SLICE)]
            self._head_size += len(piece)
            try:
                self._parser.feed_data(piece)
                start += len(piece)
            except httptools.HttpParserUpgrade as upgrade:
                self._decline_upgrade()
                start += upgrade.args[0]
            except httptools.HttpParserError:
                raise _invalid() from None
            if self._head_size > _MAX_HEAD:
                message = f"the URL and headers are over {_MAX_HEAD >> 10} KiB; send less"
                status = 414 if self.receiving and not self._request.headers else 431
                raise ApiError(status, "too_large", message)
        self.unparsed = data[start:]

    def held_bytes(self) -> int:
        """About the memory that has been taken by what is not yet a whole request."""
        held = len(self.unparsed)
        if self.receiving:
            request = self._request
            held += self._head_size + len(self._url) + (request.body.tell() if request.body else 0)
            held += sum(len(name) + len(value) for name, value in request.headers.items())
        return held

    def stop(self) -> None:
        """Let go of all but the oldest request. Call it once, and parse nothing after it."""
        self.unparsed = self._url = b""
        while len(self.requests) > 1:
            self.requests.pop()
        if self.receiving:
            self._request.body = None
            del self._request
        self.receiving = self.in_body = False
        # These refer back to the reader and its connection, which would wait for a collection.
        del self._parser, self._new_request

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # A request that says `Connection: close` is answered even if more bytes follow it.
        parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _decline_upgrade(self) -> None:
        """The parser skips the body of a request that offers another protocol, as Java's client
        does with h2c. Parse the request again without the offer, and so answer it in HTTP/1.1."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            raise _invalid()
        headers = self._request.headers.items()
        lines = b"".join(b"%b: %b\r\n" % header for header in headers if header[0] != b"upgrade")
        self._parser = self._new_parser()
        try:
            self._parser.feed_data(b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._url, version, lines))
        except httptools.HttpParserError:
            raise _invalid() from None

    # The parser's callbacks

    def on_message_begin(self) -> None:
        self._request, self._url, self.receiving = self._new_request(), b"", True
        self.begun += 1

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_size += _HEADER_OVERHEAD
        if not self.in_body:  # Trailers are ignored.
            self._request.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser, request = self._parser, self._request
        if parser.should_upgrade():
            return
        url = httptools.parse_url(self._url)
        path = url.path.decode("ascii")
        request.method = parser.get_method().decode()
        request.path = unquote(path) if "%" in path else path
        request.query = url.query or b""
        request.keep_alive = parser.should_keep_alive() and parser.get_http_version() != "1.0"
        self.in_body, self._head_size, self._body_size = True, 0, 0
        self.requests.append(request)

    def on_body(self, piece: bytes) -> None:
        self._head_size = 0
        self._body_size += len(piece)
        if body := self._request.body:
            body.write(piece)

    def on_message_complete(self) -> None:
        if not self.in_body:
            return  # It offers an upgrade, and is about to be parsed again.
        self._request.is_whole = True
        del self._request  # An idle connection must not keep a request's arrays, or its version.
        self.receiving, self.in_body, self._head_size = False, False, 0


def _invalid() -> ApiError:
    return ApiError(400, "invalid_http", "the request is not valid HTTP/1.1")
