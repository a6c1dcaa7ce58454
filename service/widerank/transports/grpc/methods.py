"""The methods that can be called. Each fills in the response that it is given."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from widerank.serving.model import ServedModel
from widerank.serving.service import Service
from widerank.transports.grpc import health, messages
from widerank.transports.grpc.call import Call
from widerank.transports.grpc.schema import HEALTH, INFERENCE, Message, message_classes
from widerank.transports.inference.infer import infer
from widerank.transports.inference.metadata import describe_model, describe_server, is_loaded

Run = Callable[[Service, Call, Message, Message], Awaitable[None]]


class Method(NamedTuple):
    service: str
    name: str
    request_class: Any
    response_class: Any
    run: Run
    public: bool
    """Whether it needs no key. It is then neither logged nor counted."""
    streams: bool
    """Whether it sends its responses by itself."""


METHODS: dict[str, Method] = {}
"""By HTTP/2 path."""


def _add(service: str, name: str, run: Run, *, public: bool = False, streams: bool = False) -> None:
    classes = message_classes(service, name)
    METHODS[f"/{service}/{name}"] = Method(service, name, *classes, run, public, streams)


async def _model_infer(service: Service, call: Call, request: Message, response: Message) -> None:
    model = _chosen_model(service, call, request.model_name)
    model.admit()
    version, decoding = request.model_version, messages.decode(request, call.size)
    answer = await infer(service, model, version, call, decoding, call.size, call.deadline_ms())
    messages.encode(answer, model.name, response)


async def _model_metadata(
    service: Service, call: Call, request: Message, response: Message
) -> None:
    _fill(response, describe_model(_chosen_model(service, call, request.name), request.version))


async def _server_metadata(
    service: Service, call: Call, request: Message, response: Message
) -> None:
    _fill(response, describe_server())


async def _model_ready(service: Service, call: Call, request: Message, response: Message) -> None:
    loaded = is_loaded(_chosen_model(service, call, request.name), request.version)
    response.ready = loaded and not call.connection.draining


async def _server_ready(service: Service, call: Call, request: Message, response: Message) -> None:
    response.ready = not call.connection.draining


async def _server_live(service: Service, call: Call, request: Message, response: Message) -> None:
    response.live = True


def _chosen_model(service: Service, call: Call, name: str) -> ServedModel:
    """With no name, the first. The call is logged and counted as that model's."""
    model = service.model(name or None)
    call.model = model.given_name
    return model


def _fill(response: Message, metadata: msgspec.Struct) -> None:
    response.CopyFrom(type(response)(**msgspec.to_builtins(metadata)))


_add(INFERENCE, "ModelInfer", _model_infer)
_add(INFERENCE, "ModelMetadata", _model_metadata)
_add(INFERENCE, "ServerMetadata", _server_metadata)
_add(INFERENCE, "ModelReady", _model_ready, public=True)
_add(INFERENCE, "ServerReady", _server_ready, public=True)
_add(INFERENCE, "ServerLive", _server_live, public=True)
_add(HEALTH, "Check", health.check, public=True)
_add(HEALTH, "Watch", health.watch, public=True, streams=True)
