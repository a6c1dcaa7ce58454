"""What happens around every call: its id, its key, errors as status codes, and the access log."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from widerank.scheduling.caller import new_request_id
from widerank.serving.keys import Permission
from widerank.serving.service import Service
from widerank.telemetry.logs import start_logging
from widerank.telemetry.metrics import count_refusal
from widerank.telemetry.record import RequestRecord, access_line
from widerank.transports.grpc.arrivals import Arrivals
from widerank.transports.grpc.schema import SERVICE, Message, message_class
from widerank.transports.http.backoff import RETRY_AFTER_SECONDS
from widerank.transports.http.errors import ApiError, as_api_error
from widerank.transports.http.middleware import USABLE_ID

Context = grpc.aio.ServicerContext[Any, Any]

_CODES = {
    200: StatusCode.OK,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    499: StatusCode.CANCELLED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
}
"""By the HTTP status of the same outcome, which the log and metrics keep. Any other status is the
request's fault."""
_RETRY_AFTER = ("grpc-retry-pushback-ms", str(RETRY_AFTER_SECONDS * 1000))
_LONGEST_MESSAGE = 600  # Characters. Clients refuse 8 KiB of metadata, and one may take 12 bytes.


@dataclass(slots=True)
class Call(RequestRecord):
    size: int = 0
    """Of its request, in bytes."""
    deadline_ms: float | None = None
    """How long after its arrival the client will give up."""


Method = Callable[[Message, Call], Awaitable[Message]]


class Calls:
    def __init__(self, service: Service, arrivals: Arrivals) -> None:
        self._service = service
        self._arrivals = arrivals
        self._log = start_logging() if service.settings.access_log else None

    def handler(self, name: str, method: Method, public: bool) -> "grpc.RpcMethodHandler[Any, Any]":
        """A `public` method needs no key, and is neither logged nor counted."""
        request_class = message_class(f"{name}Request")

        async def handle(_: object, context: Context) -> bytes:
            call = Call(perf_counter())
            metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
            self._arrivals.add(call)
            given = metadata.get("x-request-id", "")
            call.request_id = given if USABLE_ID.fullmatch(given.encode()) else new_request_id()
            if (seconds := context.time_remaining()) is not None:
                call.deadline_ms = seconds * 1000
            try:
                if not public:
                    self._check_key(call, metadata)
                request = await self._read(call, context, request_class)
                answer: bytes = (await method(request, call)).SerializeToString()
            except asyncio.CancelledError:  # The client has cancelled, or its deadline has passed.
                call.error_code = "abandoned"
                if not public:
                    self._note(call, name, 499, metadata)
                raise
            except Exception as raised:
                error = as_api_error(raised, call.request_id)
                call.error_code = error.error.code
                if not public:
                    self._note(call, name, error.status, metadata)
                return _refuse(context, call, error)
            if not public:
                self._note(call, name, 200, metadata)
            context.set_trailing_metadata((("x-request-id", call.request_id),))
            return answer

        # On the wire this is the same as a unary call. But it starts before the request has been
        # read, so that a call with no key is refused at once, and a slow one can be timed out.
        return grpc.stream_unary_rpc_method_handler(handle)

    def _check_key(self, call: Call, metadata: Mapping[str, Any]) -> None:
        if self._service.keys.required:
            client = self._service.keys.identify(metadata.get("authorization", "").encode())
            call.key_name = client.name
            client.require(Permission.RANK)

    async def _read(self, call: Call, context: Context, request_class: Any) -> Message:
        settings = self._service.settings
        try:
            async with asyncio.timeout(settings.read_timeout_s):
                encoded = await context.read()
        except TimeoutError:
            message = f"the request did not arrive within {settings.read_timeout_s:g} s; resend it"
            raise ApiError(408, "timeout", message) from None
        if not isinstance(encoded, bytes):
            # gRPC does not say why, and has itself told a client whose message was too large.
            message = f"no request came; send one message of at most {settings.max_body_mb} MiB"
            raise ApiError(400, "invalid_request", message)
        call.size = len(encoded)
        try:
            return request_class.FromString(encoded)
        except DecodeError:
            message = f"the message is not a valid {request_class.DESCRIPTOR.full_name}"
            raise ApiError(400, "invalid_request", message) from None

    def _note(self, call: Call, method: str, status: int, metadata: Mapping[str, Any]) -> None:
        if status != 200:
            count_refusal(status, call.model)
        tracer = self._service.tracer
        if tracer and tracer.sample(call, metadata.get("traceparent", "")):
            attributes: dict[str, str | int] = {
                "rpc.system": "grpc",
                "rpc.service": SERVICE,
                "rpc.method": method,
                "rpc.grpc.status_code": _code(status).value[0],
            }
            tracestate = metadata.get("tracestate", "")
            tracer.export(call, f"{SERVICE}/{method}", attributes, status >= 500, tracestate)
        if self._log:
            self._log.put(access_line(call, f"/{SERVICE}/{method}", status))


def _code(status: int) -> StatusCode:
    return _CODES.get(status, StatusCode.INVALID_ARGUMENT)


def _refuse(context: Context, call: Call, error: ApiError) -> bytes:
    identity = ("x-request-id", call.request_id)
    context.set_trailing_metadata((identity, _RETRY_AFTER) if error.status == 503 else (identity,))
    context.set_code(_code(error.status))
    context.set_details(error.error.message[:_LONGEST_MESSAGE])
    return b""
