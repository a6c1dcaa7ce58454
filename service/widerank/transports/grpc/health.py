"""gRPC's standard health checks, which Kubernetes and Envoy use."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthServicer

from widerank.errors import quoted
from widerank.serving.service import Service
from widerank.transports.grpc.schema import SERVICE, Message

_WATCH_SECONDS = 0.1


class Health(HealthServicer):  # type: ignore[misc]
    """A check may name a model. With no name, or the inference service's, it is about the server.

    grpc_health's own servicer never ends a `Watch`, so one watcher would hold up a shutdown.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self.draining = False
        self.stopping = False

    async def Check(  # noqa: N802
        self, request: Message, context: grpc.aio.ServicerContext[Any, Any]
    ) -> Message:
        status = self._status(request.service)
        if status == HealthCheckResponse.SERVICE_UNKNOWN:
            message = f"there is no service {quoted(request.service)}; name a model, or nothing"
            await context.abort(grpc.StatusCode.NOT_FOUND, message)
        return HealthCheckResponse(status=status)

    async def Watch(self, request: Message, _: object) -> AsyncIterator[Message]:  # noqa: N802
        sent = None
        while True:
            if (status := self._status(request.service)) != sent:
                yield HealthCheckResponse(status=(sent := status))
            elif self.stopping:
                return
            await asyncio.sleep(_WATCH_SECONDS)

    def _status(self, name: str) -> Any:
        model = self._service.models.get(name)
        if model is None and name not in ("", SERVICE):
            return HealthCheckResponse.SERVICE_UNKNOWN
        if self.draining or (model and not model.rollout.started):
            return HealthCheckResponse.NOT_SERVING
        return HealthCheckResponse.SERVING
