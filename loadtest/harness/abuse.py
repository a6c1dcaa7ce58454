"""Clients that misbehave, each in a process of its own, against a server on loopback."""

import multiprocessing
import resource
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from time import monotonic

from loadtest.harness.processes import pinned
from loadtest.harness.servers import HOST

_LONGEST_SECONDS = 600
_MOST_ROUNDS = 1_000_000

Abuse = Callable[[int], object]
"""Does it once, to the server on a port."""


def message(path: str, body: bytes, headers: bytes = b"") -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n"
    return b"%b%b\r\n%b" % (head.encode(), headers, body)


def sending(request: bytes) -> Abuse:
    def send(port: int) -> None:
        with socket.create_connection((HOST, port), 30) as connection:
            connection.sendall(request)
            with HTTPResponse(connection) as answer:
                answer.begin()
                answer.read()

    return send


def pipelining(request: bytes) -> Abuse:
    """Sends up to 1 GiB of requests on one connection, and reads nothing."""
    batch = request * ((1 << 20) // len(request))

    def send(port: int) -> None:
        with socket.create_connection((HOST, port), 30) as connection:
            for _ in range(1024):
                connection.sendall(batch)

    return send


def idling(connections: int) -> Abuse:
    """Opens connections and sends nothing. It keeps the latest ones open."""
    held: deque[socket.socket] = deque()

    def connect(port: int) -> None:
        held.append(socket.create_connection((HOST, port), 30))
        if len(held) > connections:
            held.popleft().close()

    return connect


@contextmanager
def abusing(port: int, abuse: Abuse, cores: Sequence[int]) -> Iterator[None]:
    """Repeat it, without a pause, while the block runs."""

    def repeat() -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        deadline = monotonic() + _LONGEST_SECONDS
        for _ in range(_MOST_ROUNDS):
            if monotonic() > deadline:
                return
            with suppress(OSError, HTTPException):
                abuse(port)

    process = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
    with pinned(cores):
        process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()
