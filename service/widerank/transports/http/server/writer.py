"""An answer as bytes, so that its head and body go out in one system call."""

from http import HTTPStatus

from starlette.responses import Response

from widerank.transports.http.request import RequestInfo

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_STATUS_LINES = {
    int(status): b"HTTP/1.1 %d %b" % (status, status.phrase.encode()) for status in HTTPStatus
}


def written(response: Response, request: RequestInfo, common: list[tuple[bytes, bytes]]) -> bytes:
    """`common` are the headers of every answer. No header may hold a client's unchecked text."""
    status = response.status_code
    lines = [_STATUS_LINES.get(status) or b"HTTP/1.1 %d " % status]
    for name, value in common + response.raw_headers:
        lines.append(name + b": " + value)
    if request.request_id:
        lines.append(b"x-request-id: " + request.request_id.encode())
    if not request.keep_alive:
        lines.append(b"connection: close")
    lines += b"", b"" if request.method == "HEAD" else bytes(response.body)
    return b"\r\n".join(lines)
