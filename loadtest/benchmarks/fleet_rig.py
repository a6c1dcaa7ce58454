"""Two replicas behind nginx, with Redis, under a steady load whose every answer is checked."""

import shutil
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import redis

from loadtest import WORK
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.processes import CORES, GENERATOR_CORE, WIDERANK, started
from loadtest.harness.servers import HOST, Server, free_port, serving
from loadtest.harness.traffic import Traffic
from widerank import Ranker
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.ranking.answer import Ranking
from widerank.repository.repository import Repository

FOLDER = WORK / "fleet"
SHIFTS = 3
"""Versions n and n + SHIFTS have the same weights; neighbours differ."""

_BODIES = 200
_LIVE_RECORDS = 20_000
_ROUND_SECONDS = 4
_MOST_ROUNDS = 150
_TOLERANCE = 1e-5

_NGINX = """
daemon off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_buffer_size 1m;
  client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy;
  fastcgi_temp_path {folder}/fastcgi; uwsgi_temp_path {folder}/uwsgi; scgi_temp_path {folder}/scgi;
  upstream replicas {{ {servers} keepalive 32; }}
  server {{
    listen {host}:{port};
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    location / {{ proxy_pass http://replicas; }}
    location = /v1/rank {{ proxy_pass http://replicas; proxy_next_upstream error non_idempotent; }}
  }}
}}
"""


def call(port: int, method: str, path: str, content: object = None) -> Any:
    connection = HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request(method, path, None if content is None else msgspec.json.encode(content))
        response = connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{method} {path} answered {response.status}: {response.read()!r}")
        return msgspec.json.decode(response.read())
    finally:
        connection.close()


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.05)


def anonymous_mb(pid: int) -> float:
    """A process's own memory, without the files that it maps."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


class Redis:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._port = stack, free_port()
        self._folder = FOLDER / f"redis-{self._port}"
        self._folder.mkdir(parents=True)
        stack.callback(shutil.rmtree, self._folder)
        self.url = f"redis://{HOST}:{self._port}"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self) -> None:
        command = ["redis-server", "--bind", HOST, "--port", self._port, "--dir", self._folder]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
        log = WORK / "logs" / "redis.log"
        self.process = self._stack.enter_context(started(command, log, GENERATOR_CORE))
        until(self._answers, "Redis")

    def _answers(self) -> bool:
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False

    def freeze(self, seconds: float) -> None:
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)

    def kill(self, seconds: float) -> None:
        self.process.kill()
        time.sleep(seconds)
        self.start()


def live_values(models: Path) -> dict[Side, dict[str, dict[str, Any]]]:
    """Each user and item gets its neighbour's features, so that losing them changes scores."""
    values = {}
    for side, table in Repository(models).open().tables.items():
        size = min(len(table.ids.tokens), _LIVE_RECORDS)
        rows = [FIRST_KNOWN + (n + 1) % size for n in range(size)]
        values[side] = {table.ids.tokens[n]: table.record(row) for n, row in enumerate(rows)}
    return values


def store(port: int, values: dict[Side, dict[str, dict[str, Any]]]) -> None:
    for side, records in values.items():
        call(
            port, "PUT", f"/v1/{side}s", [{"id": key, **record} for key, record in records.items()]
        )


@dataclass(frozen=True)
class Phase:
    requests: int
    shed: int
    failed: int
    """No answer, or any status but 200 and 503."""
    wrong: int
    """Answers with a score that is not what their version gives with the live values."""
    wrong_but_marked: int
    """Those of them that said `store`."""
    marked_store: int
    resent: int
    """By nginx, after a replica had closed the connection on them."""
    p50_ms: float
    p99_ms: float


class Fleet:
    def __init__(self, stack: ExitStack, models: Path, rate: float, size: int, budget_ms: float):
        self.models, self._rate, self._seeds = models, rate, count()
        self.redis = Redis(stack)
        self._ports = [free_port(), free_port()]
        self._stacks = [stack.enter_context(ExitStack()) for _ in self._ports]
        self.replicas = [self._start(place) for place in range(len(self._ports))]
        self._nginx = stack.enter_context(_nginx(self._ports))
        self._live = live_values(models)
        store(self._ports[0], self._live)
        traffic = Traffic(models)
        fields = {"top_k": 10, "budget_ms": budget_ms}
        self._requests = [traffic.request(size, **fields) for _ in range(_BODIES)]
        # Signals fade with time, so scores can be checked only for a request that states its own.
        if time_column := Repository(models).open().manifest.spec.time:
            for request in self._requests:
                request["context"][time_column] = int(time.time())
        self._truths = [self._truth(number) for number in range(1, SHIFTS + 1)]
        if self._truths[0] == self._truths[1]:
            raise SystemExit("versions cannot be told apart; use a model that has a crossed pair")
        for request in self._requests:
            for port in self._ports:
                call(port, "POST", "/v1/rank", request | {"budget_ms": 60_000})

    def swap(self, number: int) -> None:
        Repository(self.models).reroute(lambda routing: routing.promoted(number))
        for port in self._ports:
            until(lambda port=port: call(port, "GET", "/v1/model")["version"] == number, "a swap")

    def restart(self) -> None:
        for place, stack in enumerate(self._stacks):
            stack.close()
            self.replicas[place] = self._start(place)

    def freshness(self, item: str) -> float:
        """Seconds from writing a new item to one replica until the other ranks it as known."""
        start, (first, second) = time.perf_counter(), self._ports
        store(first, {Side.ITEM: {item: next(filter(None, self._live[Side.ITEM].values()))}})
        body = {"candidates": [item]}
        until(lambda: not call(second, "POST", "/v1/rank", body)["unknown_ids"], "a new item")
        return time.perf_counter() - start

    def during(self, action: Callable[[], object]) -> Phase:
        """Keep the load on until `action` has returned."""
        bodies, rounds = list(map(msgspec.json.encode, self._requests)), []
        resent = self._resent()
        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(action)
            while len(rounds) < _MOST_ROUNDS and not (rounds and acting.done()):
                due = arrivals([(self._rate, _ROUND_SECONDS)], next(self._seeds))
                rounds.append(offer(self._nginx.url, bodies, due, timeout=5))
            acting.result()
        answers = [
            (outcomes.body[n], msgspec.json.decode(outcomes.content[n], type=Ranking))
            for outcomes in rounds
            for n in np.flatnonzero(outcomes.ranked)
        ]
        latency = np.concatenate([outcomes.latency for outcomes in rounds]) * 1000
        shed = sum(int(np.count_nonzero(outcomes.status == 503)) for outcomes in rounds)
        wrong = [ranking for body, ranking in answers if self._is_wrong(body, ranking)]
        return Phase(
            len(latency),
            shed,
            len(latency) - len(answers) - shed,
            len(wrong),
            sum("store" in ranking.degraded for ranking in wrong),
            sum("store" in ranking.degraded for _, ranking in answers),
            self._resent() - resent,
            *np.percentile(latency, [50, 99], method="higher").tolist(),
        )

    def _resent(self) -> int:
        errors = self._nginx.log.read_text().splitlines()
        return sum("[error]" in line and "Connection refused" not in line for line in errors)

    def _start(self, place: int) -> Server:
        port = self._ports[place]
        command = [*WIDERANK, "serve", self.models, "--host", HOST, "--port", port]
        command += ["--workers", 1, "--threads", 1, "--redis-url", self.redis.url]
        options = {"cores": CORES, "env": {"WIDERANK_API_KEY": ""}, "grace_seconds": 30}
        replica = serving(f"replica-{place}", command, port, "/health/ready", **options)
        return self._stacks[place].enter_context(replica)

    def _truth(self, number: int) -> list[dict[str | int, float]]:
        """Scores made without the store: the live values are spelt out in each request."""
        ranker, truth = Ranker.load(self.models, number), []
        user_id = ranker.engine.version.manifest.spec.user_id
        for request in self._requests:
            user = self._live.get(Side.USER, {}).get(request["context"].get(user_id), {})
            items = [{"id": c, **self._live[Side.ITEM].get(c, {})} for c in request["candidates"]]
            ranking = ranker.rank(user | request["context"], items)
            truth.append({item.id: item.score for item in ranking.items})
        return truth

    def _is_wrong(self, body: int, ranking: Ranking) -> bool:
        truth = self._truths[(ranking.version - 1) % SHIFTS][body]
        scored = (item for item in ranking.items if item.score is not None)
        return any(abs(item.score - truth[item.id]) > _TOLERANCE for item in scored)


@contextmanager
def _nginx(ports: list[int]) -> Iterator[Server]:
    """Set up as docs/deployment.md advises."""
    port, config = free_port(), FOLDER / "nginx.conf"
    servers = " ".join(f"server {HOST}:{port} max_fails=0;" for port in ports)
    config.write_text(_NGINX.format(folder=FOLDER, servers=servers, host=HOST, port=port))
    command = ["nginx", "-e", "stderr", "-c", config]
    with serving("nginx", command, port, "/health/ready", cores=CORES, grace_seconds=5) as server:
        yield server
