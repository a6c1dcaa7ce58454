"""Every error becomes an answer here."""

import logging
from collections.abc import Mapping

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from widerank.errors import (
    AbandonedError,
    ForbiddenError,
    OverloadedError,
    RequestError,
    UnauthorizedError,
    UnavailableError,
    UnknownModelError,
)
from widerank.transports.http.backoff import RETRY_AFTER_SECONDS

_log = logging.getLogger(__name__)


class Error(msgspec.Struct):
    code: str
    message: str


class Failure(msgspec.Struct):
    error: Error


class ProtocolFailure(msgspec.Struct):
    """The Open Inference Protocol's form of an error."""

    error: str


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        self.status = status
        self.error = Error(code, message)
        self.headers = dict(headers or {})
        if status == 503:
            self.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)


def failure_of(error: ApiError, path: str) -> Failure | ProtocolFailure:
    """The answer's body, in the form of the API that `path` belongs to."""
    return ProtocolFailure(error.error.message) if path.startswith("/v2") else Failure(error.error)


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
        case RequestValidationError():
            first = error.errors()[0]
            return ApiError(422, "invalid_request", f"{first['loc'][-1]}: {first['msg']}")
        case HTTPException():
            code = error.detail.lower().replace(" ", "_")
            message = f"{error.detail}; /docs lists the endpoints"
            return ApiError(error.status_code, code, message, error.headers)
        case ClientDisconnect() | AbandonedError():
            return ApiError(499, "abandoned", "the client closed the connection")
    _log.error("internal error", exc_info=error, extra={"request_id": request_id})
    return ApiError(500, "internal", "the server failed; its log has the cause, by request id")
