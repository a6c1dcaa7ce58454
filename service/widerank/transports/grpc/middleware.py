"""What happens around every call: its id, its key, errors as statuses, its log line and span."""

import asyncio
from typing import Any

from google.protobuf.message import DecodeError

from widerank.errors import AbandonedError, quoted
from widerank.scheduling.caller import new_request_id
from widerank.serving.keys import Permission
from widerank.serving.service import Service
from widerank.telemetry.logs import start_logging
from widerank.telemetry.metrics import count_refusal
from widerank.telemetry.record import access_line
from widerank.telemetry.traces import Attributes, Tracer
from widerank.transports.errors import ApiError, as_api_error
from widerank.transports.grpc import wire
from widerank.transports.grpc.call import Call
from widerank.transports.grpc.methods import METHODS, Method
from widerank.transports.grpc.schema import Message
from widerank.transports.grpc.status import code_of, trailers_of
from widerank.transports.limits import USABLE_ID

_TENSOR_FIELDS = ("inputs", "raw_input_contents")


class CallMiddleware:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._log = start_logging() if service.settings.access_log else None

    async def answer(self, call: Call) -> None:
        """The call's task is cancelled if its client gives up."""
        given = call.headers.get(b"x-request-id", b"")
        call.request_id = given.decode() if USABLE_ID.fullmatch(given) else new_request_id()
        path = call.headers.get(b":path", b"").decode("latin-1")
        method, error = METHODS.get(path), None
        try:
            if method is None:
                message = f"there is no method {quoted(path)}; see inference.proto"
                raise ApiError(405, "method_not_allowed", message)
            await self._run(method, call)
        except asyncio.CancelledError:
            error = as_api_error(AbandonedError(), call.request_id)
        except Exception as raised:
            error = as_api_error(raised, call.request_id)
        call.end(trailers_of(error, call.request_id))
        if not (method and method.public):
            self._note(call, path, method, error)

    async def _run(self, method: Method, call: Call) -> None:
        keys = self._service.keys
        if keys.required and not method.public:
            client = keys.identify(call.headers.get(b"authorization", b""))
            call.key_name = client.name
            client.require(Permission.RANK)
        try:
            request = _parsed(await call.read(), method.request_class)
        except DecodeError:
            message = f"the message is not a valid {method.request_class.DESCRIPTOR.full_name}"
            raise ApiError(400, "invalid_request", message) from None
        response = method.response_class()
        await method.run(self._service, call, request, response)
        if not method.streams:
            await call.answer(response.SerializeToString())

    def _note(self, call: Call, path: str, method: Method | None, error: ApiError | None) -> None:
        status = error.status if error else 200
        if error:
            call.error_code = error.error.code
            count_refusal(status, call.error_code, call.model)
        if tracer := self._service.tracer:
            self._trace(tracer, call, method, status)
        if self._log:
            self._log.put(access_line(call, path if method else "", status))

    def _trace(self, tracer: Tracer, call: Call, method: Method | None, status: int) -> None:
        if not tracer.sample(call, call.headers.get(b"traceparent", b"").decode("latin-1")):
            return
        # An unknown path is the client's own text, which must not reach a collector.
        service, name = (method.service, method.name) if method else ("_OTHER", "_OTHER")
        attributes: Attributes = {
            "rpc.system": "grpc",
            "rpc.service": service,
            "rpc.method": name,
            "rpc.grpc.status_code": int(code_of(status)),
        }
        tracestate = call.headers.get(b"tracestate", b"").decode("latin-1")
        tracer.export(call, f"{service}/{name}", attributes, status >= 500, tracestate)


def _parsed(encoded: memoryview, kind: Any) -> Message:
    if len(encoded) > wire.MAX_OTHER_BYTES:  # Refuse one that would take long to parse.
        tensors = [field.number for field in kind.DESCRIPTOR.fields if field.name in _TENSOR_FIELDS]
        wire.split(encoded, tensors)
    return kind.FromString(encoded)
