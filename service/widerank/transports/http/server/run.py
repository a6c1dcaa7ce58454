"""Runs the app on uvicorn: in this process, or in supervised workers."""

import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from widerank.errors import WiderankError
from widerank.repository.repository import Repository
from widerank.serving.settings import Settings
from widerank.telemetry.logs import start_logging

_SHARED = "WIDERANK_SHARED_FOLDER"
_RETRY_SECONDS = 2


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While this process has a worker's end of the pipe too, a health check does not see that
        # worker die, and waits out its whole timeout.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then finish every request in flight."""
    Repository(settings.models).live()
    start_logging()
    # uvicorn raises the signal again once it has drained; exit in a way that cleans up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if settings.worker_count == 1:
        os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
        from widerank.transports.http.app import create_app

        with _bind(settings) as bound:
            uvicorn.Server(_config(create_app(settings), settings)).run([bound])
        return
    with tempfile.TemporaryDirectory(prefix="widerank-") as shared, _bind(settings) as bound:
        os.environ.update(settings.as_environment())
        os.environ[_SHARED] = os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        supervisor = _Supervisor(_config(f"{__name__}:worker_app", settings), [bound])
        supervisor.run()
    if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
        raise WiderankError("a worker could not start; its reason is above")


def worker_app() -> Any:
    from widerank.transports.http.app import create_app

    shared = Path(os.environ[_SHARED])
    try:
        app = create_app(Settings.of(), shared)
    except (WiderankError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        if (shared / "started").exists():
            # The other status would stop the healthy workers too. With this, it is tried again.
            time.sleep(_RETRY_SECONDS)
            sys.exit(1)
        sys.exit(STARTUP_FAILURE)
    (shared / "started").touch()
    return app


def _bind(settings: Settings) -> socket.socket:
    """Bound at once, so that a port in use is reported before a model is loaded."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((settings.host, settings.port))
    except OSError as error:
        raise WiderankError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); "
            "choose another --host or --port"
        ) from None
    host = f"[{settings.host}]" if family == socket.AF_INET6 else settings.host
    start_logging().write(
        "info",
        "starting",
        url=f"http://{host}:{bound.getsockname()[1]}",
        workers=settings.worker_count,
        threads=settings.thread_count,
    )
    return bound


def _config(app: Any, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        factory=isinstance(app, str),
        workers=settings.worker_count,
        loop="uvloop",
        http="widerank.transports.http.server.connection:Connection",
        ws="none",
        lifespan="on",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Proxies commonly keep an idle connection for 60 s, and answer 502 if we close it first.
        timeout_keep_alive=75,
        timeout_lame_duck=settings.drain_s,
        timeout_graceful_shutdown=70,
        timeout_worker_healthcheck=60,
    )
