"""What one worker's connections share: its settings, its open files and its memory for requests."""

import asyncio
import resource
import socket
from collections import OrderedDict
from contextlib import suppress
from time import perf_counter
from typing import Any, Protocol, cast

from uvicorn.server import ServerState

from widerank.serving.settings import Settings

_MOST_FILES = 65_536
_RESERVED_FILES = 1024
"""Kept free of connections, for models, logs and Redis. At most half of the limit."""
_BODIES_AT_ONCE = 4
_LEAST_BUFFER_MB = 64


class Connection(Protocol):
    """Of HTTP or of gRPC."""

    transport: asyncio.Transport

    @property
    def working(self) -> bool: ...
    def refuse_for_memory(self) -> None: ...
    def retire(self, within: float) -> None: ...
    def shutdown(self) -> None: ...


class ConnectionPool:
    """Keeps within its limits by dropping an old connection. Refusing the new one would let idle
    or slow clients lock everybody else out."""

    def __init__(
        self, settings: Settings, server_state: ServerState, listener: socket.socket
    ) -> None:
        self.server_state = server_state
        self._open = cast(set[Any], server_state.connections)
        """At shutdown, uvicorn tells each of these and waits for them to go."""
        self._listener = listener
        self.keep_alive = settings.keep_alive_s
        self.read_timeout = settings.read_timeout_s
        files = _raise_file_limit()
        self._most_connections = files - min(_RESERVED_FILES, files // 2)
        self._most_bytes = max(_BODIES_AT_ONCE * settings.max_body_mb, _LEAST_BUFFER_MB) << 20
        self._idlest_first: OrderedDict[Connection, None] = OrderedDict()
        self._buffers: dict[Connection, tuple[int, float]] = {}
        """The bytes that a connection holds, and since when it has held any."""
        self._bytes = 0
        self.mark_active = self._idlest_first.move_to_end

    def add(self, connection: Connection) -> None:
        self._idlest_first[connection] = None
        self._open.add(connection)
        if self.server_state.lame_duck:
            connection.retire(0)
        if self._listener.fileno() < 0:  # Its TLS handshake outlasted the server's listening.
            connection.shutdown()
        if len(self._idlest_first) > self._most_connections:
            # The new connection is not working, so there always is one.
            idlest = next(other for other in self._idlest_first if not other.working)
            self.remove(idlest)
            idlest.transport.abort()

    def remove(self, connection: Connection) -> None:
        self._idlest_first.pop(connection, None)
        self._open.discard(connection)
        self.set_buffered(connection, 0)

    def set_buffered(self, connection: Connection, size: int) -> None:
        """Note how many bytes of unfinished requests a connection holds. Past the limit, refuse
        those that have held the most for the longest, which small or quick ones never have."""
        now = perf_counter()
        before, since = self._buffers.pop(connection, (0, now))
        self._bytes += size - before
        if not size:
            return
        self._buffers[connection] = size, since
        while self._bytes > self._most_bytes:
            costs = {other: held * (now - start) for other, (held, start) in self._buffers.items()}
            costliest = max(costs, key=costs.__getitem__)
            self._bytes -= self._buffers.pop(costliest)[0]
            costliest.refuse_for_memory()


def _raise_file_limit() -> int:
    """The soft limit on open files, once it has been raised as far as is allowed and useful."""
    soft, hard = (
        _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < hard:
        with suppress(ValueError, OSError):  # macOS may refuse less than its hard limit.
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, ceiling))
            return hard
    return soft
