"""A server under test, on a free loopback port."""

import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from loadtest import WORK
from loadtest.harness.answers import Answer
from loadtest.harness.apis import Api
from loadtest.harness.processes import SERVER_CORE, WIDERANK, Command, failure, started

HOST = "127.0.0.1"
NO_BUDGET_MS = 60_000

_READY_SECONDS = 300


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int
    log: Path
    ready_seconds: float

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def rank(self, body: bytes, api: Api = Api.V1) -> Answer:
        status, answer = call(self.port, api.path, body)
        if status != 200:
            raise failure(f"{self.name} answered {status}: {answer[:300]!r}", self.log)
        return Answer.of(answer)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as bound:
        return bound.getsockname()[1]


@contextmanager
def serving(
    name: str,
    command: Command,
    port: int,
    ready_path: str,
    *,
    cores: Sequence[int] = SERVER_CORE,
    env: Mapping[str, str] | None = None,
    grace_seconds: float = 0,
) -> Iterator[Server]:
    """Start `command`, and wait until `ready_path` answers 200."""
    log, began = WORK / "logs" / f"{name}.log", time.perf_counter()
    with started(command, log, cores, env, grace_seconds) as process:
        while not _answers(port, ready_path):
            if process.poll() is not None or time.perf_counter() - began > _READY_SECONDS:
                raise failure(f"{name} did not start", log)
            time.sleep(0.05)
        yield Server(name, port, process.pid, log, time.perf_counter() - began)


@contextmanager
def widerank(
    models: Path | str,
    *options: object,
    name: str = "widerank",
    cores: Sequence[int] = SERVER_CORE,
    open_files: int | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """`widerank serve MODELS OPTIONS`, which sizes its workers and threads from `cores`."""
    port = free_port()
    command = [*WIDERANK, "serve", models, *options, "--host", HOST, "--port", port, "--drain-s", 0]
    if open_files:
        command = ["prlimit", f"--nofile={open_files}", *command]
    env = {"WIDERANK_API_KEY": "", **(env or {})}
    with serving(
        name, command, port, "/health/ready", cores=cores, env=env, grace_seconds=10
    ) as up:
        yield up


def call(port: int, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    connection = HTTPConnection(HOST, port, timeout=_READY_SECONDS)
    try:
        method = "GET" if body is None else "POST"
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def _answers(port: int, path: str) -> bool:
    try:
        return call(port, path)[0] == 200
    except OSError:
        return False
