"""Errors as HTTP has them: the bodies of its answers, and FastAPI's exceptions."""

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from widerank.transports.errors import ApiError, Error, as_api_error


class Failure(msgspec.Struct):
    error: Error


class ProtocolFailure(msgspec.Struct):
    """The Open Inference Protocol's form of an error."""

    error: str


def failure_of(error: ApiError, path: str) -> Failure | ProtocolFailure:
    """The answer's body, in the form of the API that `path` belongs to."""
    return ProtocolFailure(error.error.message) if path.startswith("/v2") else Failure(error.error)


def as_http_error(error: Exception, request_id: str) -> ApiError:
    match error:
        case RequestValidationError():
            first = error.errors()[0]
            return ApiError(422, "invalid_request", f"{first['loc'][-1]}: {first['msg']}")
        case HTTPException():
            code = error.detail.lower().replace(" ", "_")
            message = f"{error.detail}; /docs lists the endpoints"
            return ApiError(error.status_code, code, message, error.headers)
    return as_api_error(error, request_id)
