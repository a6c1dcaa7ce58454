"""gRPC's standard health checks, which Kubernetes and Envoy use.

A check may name a model. With no name, or the inference service's, it is about the server.
"""

from widerank.errors import UnknownModelError, quoted
from widerank.serving.service import Service
from widerank.transports.grpc.call import Call
from widerank.transports.grpc.schema import INFERENCE, Message

_WATCH_SECONDS = 1


async def check(service: Service, call: Call, request: Message, response: Message) -> None:
    response.status = _status(service, call, request.service)
    if response.status == response.SERVICE_UNKNOWN:
        name = quoted(request.service)
        raise UnknownModelError(f"there is no service {name}; name a model, or nothing")


async def watch(service: Service, call: Call, request: Message, response: Message) -> None:
    """Sends each change, until the server shuts down."""
    sent = None
    while True:
        if (status := _status(service, call, request.service)) != sent:
            response.status = sent = status
            await call.send(response.SerializeToString())
            call.connection.flush()
        elif call.connection.closing:
            return
        else:
            await call.woken_within(_WATCH_SECONDS)


def _status(service: Service, call: Call, name: str) -> str:
    model = service.models.get(name)
    if model is None and name not in ("", INFERENCE):
        return "SERVICE_UNKNOWN"
    if call.connection.draining or (model and not model.rollout.started):
        return "NOT_SERVING"
    return "SERVING"
