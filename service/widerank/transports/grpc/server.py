"""A worker's gRPC server. It runs on the same event loop as HTTP."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server

from widerank.serving.service import Service
from widerank.serving.tls import Certificate
from widerank.serving.watched_files import WatchedFiles
from widerank.transports.grpc.health import Health
from widerank.transports.grpc.methods import Methods
from widerank.transports.grpc.schema import SERVICE

_LARGEST_OPTION = (1 << 31) - 1


class GrpcServer:
    _health: Health
    _server: grpc.aio.Server

    async def start(self, service: Service, host: str) -> None:
        """`host` is an IP address. It listens before the event loop runs again, so a worker that
        HTTP calls ready takes calls too."""
        settings = service.settings
        options = {
            "grpc.so_reuseport": 1,  # Every worker listens, and the kernel spreads connections.
            "grpc.max_receive_message_length": min(settings.max_body_mb << 20, _LARGEST_OPTION),
            "grpc.max_connection_idle_ms": min(settings.keep_alive_s * 1000, _LARGEST_OPTION),
            # By default, gRPC drops an idle client that pings more than once in two hours.
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.min_ping_interval_without_data_ms": 1000,
        }
        self._health = Health(service)
        handlers = Methods(service, self._health).handlers()
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)],
            options=list(options.items()),
        )
        add_HealthServicer_to_server(self._health, self._server)
        address = (
            f"[{host}]:{settings.grpc_port}" if ":" in host else f"{host}:{settings.grpc_port}"
        )
        if service.certificate:
            self._server.add_secure_port(address, _credentials(service.certificate))
        else:
            self._server.add_insecure_port(address)
        await self._server.start()

    async def stop(self, drain_seconds: float, finish_seconds: float) -> None:
        """Go on answering for `drain_seconds` while health checks fail. Then send clients away,
        and give the calls in flight up to `finish_seconds`."""
        self._health.draining = True
        await asyncio.sleep(drain_seconds)
        self._health.stopping = True
        await self._server.stop(finish_seconds)


def _credentials(watched: WatchedFiles[Certificate]) -> grpc.ServerCredentials:
    """gRPC asks before each handshake whether the certificate has been renewed."""
    in_use = watched.value

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(in_use.key, in_use.chain)])

    def renewed() -> Any:
        nonlocal in_use
        if watched.value is in_use:
            return None
        in_use = watched.value
        return configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), renewed)
