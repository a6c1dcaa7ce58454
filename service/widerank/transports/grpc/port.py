"""Holds `--grpc-port` for the workers. Unlike the rest of this folder, it needs no extra."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from widerank.errors import InputError, how_to_install
from widerank.serving.settings import Settings
from widerank.telemetry.logs import start_logging
from widerank.transports.ports import bind


@contextmanager
def reserved(settings: Settings) -> Iterator[Settings]:
    """Yields the settings with the real port in place of 0.

    Each worker listens on a socket of its own, with SO_REUSEPORT, so that the kernel spreads
    gRPC's long-lived connections evenly. That would as readily share the port with another
    program, so it is first bound here without that option.
    """
    if not find_spec("jh2"):
        raise InputError(f"--grpc-port needs the `grpc` extra; {how_to_install('grpc')}")
    if settings.grpc_port and settings.grpc_port == settings.port:
        raise InputError(f"--port and --grpc-port are both {settings.port}; give each its own")
    with bind(settings.host, settings.grpc_port or 0, "--grpc-port") as bound:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = bound.getsockname()[1]
        start_logging().write("info", "starting gRPC", grpc_port=port)
        yield settings.model_copy(update={"grpc_port": port})
