"""One worker, in this process. uvicorn runs its loop, its start and its graceful shutdown."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

import uvicorn

from widerank.serving.settings import Settings
from widerank.telemetry.logs import start_logging
from widerank.transports.pool import ConnectionPool
from widerank.transports.tls import tls_options

FINISH_SECONDS = 70
"""For requests in flight at shutdown. It is above the longest budget."""


def exit_on_sigterm() -> None:
    """uvicorn raises the signal again once it has drained; exit in a way that cleans up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Closing a terminal sends SIGHUP, unless `nohup` has had it ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))


class Worker(uvicorn.Server):
    def __init__(self, settings: Settings, on_started: Callable[[], None] = lambda: None) -> None:
        """Load the live version, or raise."""
        # Imported here: a worker must share its metrics before any of them is made.
        from widerank.serving.service import Service
        from widerank.transports.http.app import app_routes, create_app, direct_endpoints
        from widerank.transports.http.middleware import RequestMiddleware

        start_logging()
        self._service = service = Service(settings)
        app = create_app(service)
        self._middleware = RequestMiddleware(service, app, app_routes(), direct_endpoints(service))
        config = uvicorn.Config(
            app,
            workers=1,
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="on",
            interface="asgi3",
            log_config=None,
            server_header=False,
            timeout_lame_duck=settings.drain_s,
            timeout_graceful_shutdown=FINISH_SECONDS,
        )
        super().__init__(config)
        self._ticks = 0
        self._on_started = on_started

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        for listener in sockets or ():
            await self._listen(listener)
        if self.started:
            self._on_started()

    async def _listen(self, listener: socket.socket) -> None:
        from widerank.transports.http.server.connection import Connection

        settings = self._service.settings
        pool = ConnectionPool(settings, self.server_state, listener)
        if settings.grpc_port is not None:  # First, so that it is ready when HTTP says so.
            from widerank.transports.grpc.server import listen

            self.servers.append(await listen(self._service, pool, listener, self.config.backlog))
        server = await asyncio.get_running_loop().create_server(
            partial(Connection, pool, self._middleware),
            sock=listener,
            backlog=self.config.backlog,
            **tls_options(self._service.certificate, settings.read_timeout_s),
        )
        self.servers.append(server)

    async def on_tick(self, counter: int) -> bool:
        self._ticks += 1
        return await super().on_tick(counter)

    @property
    def progress(self) -> int:
        """Grows as long as the event loop runs, whether it is idle or busy, until shutdown."""
        return self._ticks + self.server_state.total_requests

    def stop_listening(self) -> None:
        """Shut down with no time for draining. Any thread may call it."""
        self.config.timeout_lame_duck = 0
        self.should_exit = True
