"""Gives every error a status and a code. The status is HTTP's, whatever the protocol."""

import logging
from collections.abc import Mapping

import msgspec

from widerank.errors import (
    AbandonedError,
    ForbiddenError,
    OverloadedError,
    RequestError,
    UnauthorizedError,
    UnavailableError,
    UnknownModelError,
)

RETRY_AFTER_SECONDS = 1

_log = logging.getLogger(__name__)


class Error(msgspec.Struct):
    code: str
    message: str


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status = status
        self.error = Error(code, message)
        self.headers = dict(headers or {})
        if status == 503:
            self.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)


def too_slow(seconds: float) -> ApiError:
    message = f"the request did not arrive whole within {seconds:g} s; resend it"
    return ApiError(408, "timeout", message)


def out_of_buffers() -> ApiError:
    message = "too many large or slow requests are arriving at once; send it again"
    return ApiError(503, "overloaded", message)


def as_api_error(error: Exception, request_id: str) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestError():
            return ApiError(422, error.code, str(error))
        case ForbiddenError():
            return ApiError(403, "forbidden", str(error))
        case UnauthorizedError():
            return ApiError(401, "unauthorized", str(error), {"WWW-Authenticate": "Bearer"})
        case UnknownModelError():
            return ApiError(404, "unknown_model", str(error))
        case UnavailableError():
            return ApiError(503, "model_unavailable", str(error))
        case OverloadedError():
            return ApiError(503, "overloaded", str(error))
        case AbandonedError():
            return ApiError(499, "abandoned", "the client closed the connection")
    _log.error("internal error", exc_info=error, extra={"request_id": request_id})
    return ApiError(500, "internal", "the server failed; its log has the cause, by request id")
