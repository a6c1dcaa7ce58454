"""Open-loop load: each request is sent when it is due, whether or not others were answered.

    outcomes = offer("http://127.0.0.1:8000", bodies, arrivals([(500, 10)]))

Latency runs from when a request was due, so a stall counts against every request that it delays.
"""

import gc
import math
import resource
import select
import selectors
import socket
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import perf_counter
from urllib.parse import urlsplit

import httptools
import numpy as np
from numpy.typing import NDArray

from loadtest.harness.apis import Api
from loadtest.harness.outcomes import Outcomes

_FIRST_CONNECTIONS = 32
_LONGEST_WAIT = 0.01


def arrivals(stages: Iterable[tuple[float, float]], seed: int = 0) -> NDArray[np.float64]:
    """The times of a Poisson process that runs at each `(rate, seconds)` in turn."""
    rng, start, times = np.random.default_rng(seed), 0.0, []
    for rate, seconds in stages:
        times.append(np.sort(rng.uniform(start, start + seconds, rng.poisson(rate * seconds))))
        start += seconds
    return np.concatenate(times)


def offer(
    url: str,
    bodies: Sequence[bytes],
    due: NDArray[np.float64],
    *,
    api: Api = Api.V1,
    api_key: str | None = None,
    timeout: float = 2.0,
    connections: int = 2_000,
) -> Outcomes:
    """POST `bodies` in turn to `url`'s `api`, one at each of the times `due`, in seconds.

    A request with no answer `timeout` seconds after it was due is abandoned. Past `connections`
    at once, requests wait for a connection, and their wait counts. Every answer is kept, so
    send a `top_k` in a long run. This blocks; to act on the server meanwhile, use a thread.
    """
    target = urlsplit(url)
    if target.scheme != "http":
        raise SystemExit(f"{url} is not a plain http:// address")
    headers = [f"POST {target.path.rstrip('/')}{api.path} HTTP/1.1", f"Host: {target.netloc}"]
    headers += ["Content-Type: application/json"]
    headers += [f"Authorization: Bearer {api_key}"] if api_key else []
    head = "\r\n".join(headers).encode()
    messages = [b"%b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(b), b) for b in bodies]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with socket.create_connection((target.hostname, target.port or 80), timeout) as probe:
            family, address = probe.family, probe.getpeername()
    except OSError as error:
        raise SystemExit(f"cannot reach {url} ({error}); start the server first") from None
    pool = _Pool(family, address, connections)
    gc.disable()  # A collection would make requests late.
    try:
        return _Run(pool, messages, due, timeout).finish()
    finally:
        gc.enable()
        pool.close_all()


class _Connection:
    """Carries one request at a time. httptools calls the `on_` methods."""

    def __init__(self, family: int, address: object) -> None:
        self.socket = socket.socket(family)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect_ex(address)
        self.request: int | None = None
        self.unsent = memoryview(b"")
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.status = 0
        self.reusable = True
        self.parser = httptools.HttpResponseParser(self)

    def on_message_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.reusable = self.parser.should_keep_alive()


class _Pool:
    def __init__(self, family: int, address: object, limit: int) -> None:
        self._target, self._limit = (family, address), limit
        self.selector = selectors.DefaultSelector()
        self.idle = [self._open() for _ in range(min(_FIRST_CONNECTIONS, limit))]

    def take(self) -> _Connection | None:
        if self.idle:
            return self.idle.pop()
        return self._open() if len(self.selector.get_map()) < self._limit else None

    def close(self, connection: _Connection) -> None:
        self.selector.unregister(connection.socket)
        connection.socket.close()

    def close_all(self) -> None:
        for key in list(self.selector.get_map().values()):
            self.close(key.data)
        self.selector.close()

    def _open(self) -> _Connection:
        connection = _Connection(*self._target)
        self.selector.register(connection.socket, selectors.EVENT_READ, connection)
        return connection


class _Run:
    def __init__(
        self, pool: _Pool, messages: list[bytes], due: NDArray[np.float64], timeout: float
    ) -> None:
        self._pool, self._messages, self._timeout = pool, messages, timeout
        self._due: list[float] = due.tolist()
        self._outcomes = Outcomes.pending(due, len(messages))
        self._waiting: deque[int] = deque()
        self._flying: dict[int, _Connection] = {}
        self._released = self._expired = 0
        self._start = perf_counter()

    def finish(self) -> Outcomes:
        selector = self._pool.selector
        while self._released < len(self._due) or self._waiting or self._flying:
            ahead = self._due[self._released] if self._released < len(self._due) else math.inf
            if (wait := ahead - self._now()) > 0:
                # Event loops round a wait to milliseconds; select takes microseconds.
                select.select([selector], [], [], min(wait, _LONGEST_WAIT))
            for key, events in selector.select(0):
                self._transfer(key.data, events)
            self._expire()
            self._release()
        return self._outcomes

    def _now(self) -> float:
        return perf_counter() - self._start

    def _release(self) -> None:
        now = self._now()
        while self._released < len(self._due) and self._due[self._released] <= now:
            self._outcomes.lateness[self._released] = now - self._due[self._released]
            self._waiting.append(self._released)
            self._released += 1
        while self._waiting and (connection := self._pool.take()):
            connection.request = request = self._waiting.popleft()
            connection.unsent = memoryview(self._messages[request % len(self._messages)])
            self._flying[request] = connection
            self._transfer(connection, selectors.EVENT_WRITE)

    def _expire(self) -> None:
        limit = self._now() - self._timeout
        while self._expired < self._released and self._due[self._expired] < limit:
            if connection := self._flying.get(self._expired):
                self._drop(connection)
            elif self._waiting and self._waiting[0] == self._expired:
                self._waiting.popleft()
            self._expired += 1

    def _transfer(self, connection: _Connection, events: int) -> None:
        try:
            if events & selectors.EVENT_READ:
                self._read(connection)
            else:
                self._write(connection)
        except (OSError, httptools.HttpParserError):
            self._drop(connection)

    def _write(self, connection: _Connection) -> None:
        with suppress(BlockingIOError):
            connection.unsent = connection.unsent[connection.socket.send(connection.unsent) :]
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.unsent else 0)
        self._pool.selector.modify(connection.socket, events, connection)

    def _read(self, connection: _Connection) -> None:
        data = connection.socket.recv(1 << 16)
        if not data or connection.request is None:
            raise ConnectionResetError
        connection.parser.feed_data(data)
        if not connection.status:
            return
        request, outcomes = connection.request, self._outcomes
        outcomes.latency[request] = self._now() - self._due[request]
        outcomes.status[request] = connection.status
        outcomes.content[request] = b"".join(connection.parts)
        if connection.unsent or not connection.reusable:
            self._drop(connection)
            return
        del self._flying[request]
        connection.request, connection.status = None, 0
        connection.parts.clear()
        self._pool.idle.append(connection)

    def _drop(self, connection: _Connection) -> None:
        if connection.request is None:
            self._pool.idle.remove(connection)
        else:
            del self._flying[connection.request]
        self._pool.close(connection)
