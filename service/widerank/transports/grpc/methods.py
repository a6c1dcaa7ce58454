"""The methods of inference.proto."""

from typing import Any

import grpc
import msgspec

from widerank.errors import AbandonedError
from widerank.serving.model import ServedModel
from widerank.serving.service import Service
from widerank.transports.grpc import messages
from widerank.transports.grpc.arrivals import Arrivals
from widerank.transports.grpc.calls import Call, Calls
from widerank.transports.grpc.health import Health
from widerank.transports.grpc.schema import Message, message_class
from widerank.transports.inference.infer import infer
from widerank.transports.inference.metadata import describe_model, describe_server, is_loaded


class Methods:
    def __init__(self, service: Service, health: Health) -> None:
        self._service = service
        self._health = health
        self._arrivals = Arrivals()

    def handlers(self) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
        calls = Calls(self._service, self._arrivals)
        methods = (
            ("ModelInfer", self._model_infer, False),
            ("ModelMetadata", self._model_metadata, False),
            ("ServerMetadata", self._server_metadata, False),
            ("ModelReady", self._model_ready, True),
            ("ServerReady", self._server_ready, True),
            ("ServerLive", self._server_live, True),
        )
        return {name: calls.handler(name, method, public) for name, method, public in methods}

    async def _model_infer(self, request: Message, call: Call) -> Message:
        model = self._model(request.model_name, call)
        model.admit()
        await self._arrivals.gather(call)
        if call.deadline_ms is not None and call.deadline_ms <= 0:
            raise AbandonedError("the deadline has passed")
        version, decoding = request.model_version, messages.decode(request)
        answer = await infer(
            self._service, model, version, call, decoding, call.size, call.deadline_ms
        )
        return messages.encode(answer, model.name)

    async def _model_metadata(self, request: Message, call: Call) -> Message:
        metadata = describe_model(self._model(request.name, call), request.version)
        return message_class("ModelMetadataResponse")(**msgspec.to_builtins(metadata))

    async def _server_metadata(self, _: Message, __: Call) -> Message:
        return message_class("ServerMetadataResponse")(**msgspec.to_builtins(describe_server()))

    async def _model_ready(self, request: Message, call: Call) -> Message:
        loaded = is_loaded(self._model(request.name, call), request.version)
        return message_class("ModelReadyResponse")(ready=loaded and not self._health.draining)

    async def _server_ready(self, _: Message, __: Call) -> Message:
        return message_class("ServerReadyResponse")(ready=not self._health.draining)

    async def _server_live(self, _: Message, __: Call) -> Message:
        return message_class("ServerLiveResponse")(live=True)

    def _model(self, name: str, call: Call) -> ServedModel:
        """With no name, the first. The call is logged and counted as that model's."""
        model = self._service.model(name or None)
        call.model = model.label
        return model
