"""gRPC's status codes, and which one each outcome gets."""

from enum import IntEnum
from string import punctuation
from urllib.parse import quote

from widerank.transports.errors import RETRY_AFTER_SECONDS, ApiError

Headers = list[tuple[bytes, bytes]]


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


_BY_HTTP_STATUS = {
    200: Code.OK,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    405: Code.UNIMPLEMENTED,
    408: Code.DEADLINE_EXCEEDED,
    413: Code.RESOURCE_EXHAUSTED,
    415: Code.UNIMPLEMENTED,
    499: Code.CANCELLED,
    500: Code.INTERNAL,
    503: Code.UNAVAILABLE,
}
_UNESCAPED = " " + punctuation.replace("%", "")
_LONGEST_MESSAGE = 600  # Characters. Clients refuse 8 KiB of metadata, and one may take 12 bytes.


def code_of(http_status: int) -> Code:
    """Errors are classified once, by `as_api_error`, and the log and metrics keep its status."""
    return _BY_HTTP_STATUS.get(http_status, Code.INVALID_ARGUMENT)


def trailers_of(error: ApiError | None, request_id: str) -> Headers:
    if error is None:
        return [(b"grpc-status", b"0")]
    message = quote(error.error.message[:_LONGEST_MESSAGE], _UNESCAPED, errors="replace")
    trailers = [
        (b"grpc-status", b"%d" % code_of(error.status)),
        (b"grpc-message", message.encode()),
        (b"x-request-id", request_id.encode()),
    ]
    if error.status == 503:
        trailers.append((b"grpc-retry-pushback-ms", b"%d" % (RETRY_AFTER_SECONDS * 1000)))
    elif error.status == 415:
        trailers.append((b"grpc-accept-encoding", b"identity"))
    return trailers
