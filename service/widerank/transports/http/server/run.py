"""Runs the server: in this process, or in supervised workers."""

import os
import socket
from contextlib import ExitStack

from widerank.repository.repository import Repository
from widerank.serving.keys import Keys
from widerank.serving.settings import Settings
from widerank.serving.sources import require_any
from widerank.serving.tls import watch_certificate
from widerank.telemetry.logs import start_logging
from widerank.transports.http.server.supervisor import supervise
from widerank.transports.http.server.worker import Worker, exit_on_sigterm
from widerank.transports.ports import bind


def serve(settings: Settings) -> None:
    """Serve until SIGTERM, SIGINT or SIGHUP, then finish every request in flight."""
    require_any(settings.sources, lambda source: Repository(source.path).live())
    # Each worker reads these for itself, but a mistake is reported once, and at once.
    Keys(settings)
    watch_certificate(settings)
    exit_on_sigterm()
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)  # It would keep metrics in a folder.
    # Bound at once, so that a port in use is reported before a model is loaded.
    with bind(settings.host, settings.port, "--port") as listener, ExitStack() as stack:
        if settings.grpc_port is not None:
            from widerank.transports.grpc.port import reserved

            settings = stack.enter_context(reserved(settings))
        _log_start(settings, listener)
        if settings.worker_count == 1:
            Worker(settings).run([listener])
        else:
            supervise(settings, listener)


def _log_start(settings: Settings, bound: socket.socket) -> None:
    host = f"[{settings.host}]" if bound.family == socket.AF_INET6 else settings.host
    start_logging().write(
        "info",
        "starting",
        url=f"{'https' if settings.tls_cert else 'http'}://{host}:{bound.getsockname()[1]}",
        workers=settings.worker_count,
        threads=settings.thread_count,
    )
