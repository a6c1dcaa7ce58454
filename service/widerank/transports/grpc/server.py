"""A worker's gRPC port."""

import asyncio
import socket
from functools import partial

from widerank.serving.service import Service
from widerank.transports.grpc.connection import Connection
from widerank.transports.grpc.middleware import CallMiddleware
from widerank.transports.pool import ConnectionPool
from widerank.transports.tls import tls_options


async def listen(
    service: Service, pool: ConnectionPool, http: socket.socket, backlog: int
) -> asyncio.Server:
    """On the same address as `http`. The pool limits both ports' connections, and drains them."""
    settings = service.settings
    return await asyncio.get_running_loop().create_server(
        partial(Connection, pool, settings, CallMiddleware(service).answer),
        http.getsockname()[0],
        settings.grpc_port or 0,
        reuse_port=True,
        backlog=backlog,
        **tls_options(service.certificate, settings.read_timeout_s, http2=True),
    )
