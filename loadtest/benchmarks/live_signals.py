"""Live feedback through real servers and Redis: ranking quality, speed, delay and memory."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis, anonymous_mb, call, until
from loadtest.benchmarks.one_sided import Log, TestLog
from loadtest.harness import options
from loadtest.harness.processes import GENERATOR_CORE, SERVER_CORE, WIDERANK, pinned, run
from loadtest.harness.results import Figures, Results
from loadtest.harness.servers import HOST, NO_BUDGET_MS, Server, widerank
from loadtest.harness.traffic import Traffic
from widerank import Ranker
from widerank.features.spec import Side, Spec
from widerank.repository.repository import Repository

_BATCH = 1000
_EVENTS_A_SECOND, _POSTS_A_SECOND = 2000, 20
_ROUNDS, _TURN_SECONDS = 5, 1


@contextmanager
def _replicas(models: Path) -> Iterator[tuple[Redis, Server, Server]]:
    """The second shares its core with Redis and the client."""
    with ExitStack() as stack:
        redis = Redis(stack)
        one, other = (
            stack.enter_context(widerank(models, "--redis-url", redis.url, name=name, cores=cores))
            for name, cores in (("first", SERVER_CORE), ("second", GENERATOR_CORE))
        )
        yield redis, one, other


def _counted(server: Server) -> int:
    events: int = call(server.port, "GET", "/v1/model")["signals"]["events"]
    return events


def _scores(server: Server, spec: Spec, rows: pl.DataFrame) -> list[float]:
    """Of one request's rows. Each candidate carries the row's own columns."""
    columns = {name: rows[name].to_list() for name in rows.columns if name in spec.names()}
    times = columns.pop(spec.time or "")
    sent = {name: values for name, values in columns.items() if name not in spec.left_out}
    request = {
        "context": {spec.time: times[0]},
        "candidates": sent | {"id": list(range(len(rows)))},
        "budget_ms": NO_BUDGET_MS,
    }
    items = call(server.port, "POST", "/v1/rank", request)["items"]
    return [item["score"] for item in sorted(items, key=lambda item: item["id"])]


def _quality(models: Path, test: Path, hours: float) -> Figures:
    """Each minute of the log, one replica is sent the outcomes that are over 30 s old."""
    engine, folder = Ranker.load(models).engine, WORK / "live-signals"
    spec, log = engine.version.encoder.spec, Log.read(engine, test)
    times = log.times[log.times < log.times[0] + 3600 * hours]
    rows = (pl.read_parquet if test.suffix == ".parquet" else pl.read_csv)(test).head(len(times))
    folder.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(folder / "test.parquet")
    yield "rows", len(rows)
    for name, flags in (("no feedback", []), ("--replay", ["--replay"])):
        command = [*WIDERANK, "score", models, folder / "test.parquet", *flags]
        run([*command, "--out", folder / "scored.parquet"], folder / "score.log")
        scored = pl.read_parquet(folder / "scored.parquet")["score"].to_numpy()
        yield f"AUC, {name}", log.quality(scored)
    pairs = rows.select(user=spec.user_id, id=spec.item_id).with_row_index("request_id")
    pairs = pairs.cast({"request_id": pl.String}).with_columns(time=times)
    starts = np.unique(times, return_index=True)[1].tolist()
    requests = [rows[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    served, sent = [], 0
    with _replicas(models) as (_, *servers):
        for number, (start, request) in enumerate(zip(starts, requests, strict=True)):
            due = int(times.searchsorted(times[start] // 60 * 60 - 30))
            if due > sent:
                part = pairs[sent:due]
                events = part.with_columns(event=pl.lit("shown")).to_dicts()
                events += part.filter(log.labels[sent:due] > 0).to_dicts()
                _send_and_settle(servers[number % 2], servers, events)
                sent = due
            served += _scores(servers[number // 2 % 2], spec, request)
        yield "AUC, served", log.quality(np.array(served))
        one, other = (
            np.concatenate([_scores(server, spec, request) for request in requests[-500:]])
            for server in servers
        )
        yield "largest difference between the replicas' scores", float(np.abs(one - other).max())


def _send_and_settle(to: Server, servers: list[Server], events: list[dict[str, Any]]) -> None:
    before = _counted(to)
    call(to.port, "POST", "/v1/feedback", events)
    until(
        lambda: len(counts := set(map(_counted, servers))) == 1 and before not in counts, "events"
    )


def _bodies(models: Path, count: int, size: int, users: int) -> Iterator[bytes]:
    """Distinct events about the version's items, with positives at its log's rate."""
    version, draw = Repository(models).open(), np.random.default_rng(0)
    assert version.signals
    items, rate = list(version.tables[Side.ITEM].ids.tokens), version.signals.definition.rates[0]
    for start in range(0, count, size):
        chosen, chances = draw.integers(len(items), size=size), draw.random(size)
        events = [
            {"user": f"user{number % users}", "id": items[item], "request_id": f"{number:032x}"}
            | ({} if chance < rate / (1 + rate) else {"event": "shown"})
            for number, (item, chance) in enumerate(zip(chosen, chances, strict=True), start)
        ]
        yield msgspec.json.encode(events)


def _post(connection: HTTPConnection, path: str, body: bytes) -> None:
    connection.request("POST", path, body)
    response = connection.getresponse()
    if (answer := response.read()) and response.status != 200:
        raise SystemExit(f"{path} answered {response.status}: {answer[:300]!r}")


def _throughput(models: Path) -> Figures:
    count = 500_000
    bodies = list(_bodies(models, count + 20 * _BATCH, _BATCH, count // 10))
    with _replicas(models) as (_, one, other), pinned(GENERATOR_CORE):
        connection, began = HTTPConnection(HOST, one.port), time.perf_counter()
        for body in bodies[:-20]:
            _post(connection, "/v1/feedback", body)
        until(lambda: _counted(one) == count, "the first replica")
        yield "events/s taken and counted by one worker", count / (time.perf_counter() - began)
        until(lambda: _counted(other) == count, "the second replica")
        delays = []
        for body in bodies[-20:]:
            began, count = time.perf_counter(), count + _BATCH
            _post(connection, "/v1/feedback", body)
            until(lambda count=count: _counted(other) == count, "a batch")  # type: ignore[misc]
            delays.append(1000 * (time.perf_counter() - began))
        yield "ms until the other has a batch: median", median(delays)
        yield "ms until the other has a batch: most", max(delays)


def _memory(models: Path) -> Figures:
    users = 1_000_000
    with _replicas(models) as (redis, one, other):
        before, worker = redis.client.info("memory")["used_memory"], anonymous_mb(other.pid)
        connection = HTTPConnection(HOST, one.port)
        for number, body in enumerate(_bodies(models, 10 * users, _BATCH, users), 1):
            _post(connection, "/v1/feedback", body)
            if number % 500 == 0:
                until(lambda n=number: _counted(other) >= (n - 100) * _BATCH, "counting")  # type: ignore[misc]
        until(lambda: _counted(other) == 10 * users, "the last events")
        yield "Redis, GiB", (redis.client.info("memory")["used_memory"] - before) / 2**30
        yield "added to a worker, MB", anonymous_mb(other.pid) - worker
        began = time.perf_counter()
        with widerank(models, "--redis-url", redis.url, name="third") as late:
            until(lambda: _counted(late) == 10 * users, "a new replica")
            yield "seconds for a new replica to count them all", time.perf_counter() - began


def _latency(models: Path, plain: Path) -> Figures:
    """One client ranks in a closed loop, and the servers take turns on one core."""
    traffic, fields = Traffic(plain), {"budget_ms": NO_BUDGET_MS, "top_k": 20}
    ranks = [msgspec.json.encode(traffic.request(500) | fields) for _ in range(200)]
    size, posts = _EVENTS_A_SECOND // _POSTS_A_SECOND, _POSTS_A_SECOND * _TURN_SECONDS
    events = iter(list(_bodies(models, (_ROUNDS + 1) * posts * size, size, 5000)))

    def feed(server: Server) -> None:
        connection, began = HTTPConnection(HOST, server.port), time.perf_counter()
        for number, body in enumerate(islice(events, posts)):
            time.sleep(max(0, began + number / _POSTS_A_SECOND - time.perf_counter()))
            _post(connection, "/v1/feedback", body)

    def turn(server: Server) -> list[float]:
        connection, marks = HTTPConnection(HOST, server.port), [time.perf_counter()]
        for body in cycle(ranks):
            _post(connection, "/v1/rank", body)
            marks.append(time.perf_counter())
            if marks[-1] - marks[0] > _TURN_SECONDS:
                break
        milliseconds: list[float] = (1000 * np.diff(marks)).tolist()
        return milliseconds

    times: dict[str, list[list[float]]] = {"no signals": [], "signals": [], "and events": []}
    with ExitStack() as stack:
        url = Redis(stack).url
        without, live = (
            stack.enter_context(widerank(folder, "--redis-url", url, name=name))
            for name, folder in (("plain", plain), ("signals", models))
        )
        stack.enter_context(pinned(GENERATOR_CORE))
        pool = stack.enter_context(ThreadPoolExecutor(1))
        for _ in range(_ROUNDS + 1):
            feeding = pool.submit(feed, live)
            times["and events"].append(turn(live))
            feeding.result()
            times["signals"].append(turn(live))
            times["no signals"].append(turn(without))
    for name, rounds in times.items():
        counted = np.concatenate(rounds[1:])
        yield f"{name}: mean ms", float(counted.mean())
        yield f"{name}: p99 ms", float(np.percentile(counted, 99))


def main(
    models: options.Models,
    test: TestLog,
    plain: Annotated[Path | None, typer.Option(help="The same model with --no-signals.")] = None,
    parts: Annotated[str, typer.Option(help="quality, throughput, memory, latency.")] = "all",
    hours: Annotated[float, typer.Option(min=0.1, help="Of the test log, for quality.")] = 24,
    out: options.Out = options.RESULTS,
) -> None:
    """Send feedback to replicas that share a Redis. `latency` needs --plain."""
    measures = {
        "quality": _quality(models, test, hours),
        "throughput": _throughput(models),
        "memory": _memory(models),
    } | ({"latency": _latency(models, plain)} if plain else {})
    results = Results(out, "live-signals")
    for name in options.chosen(parts, {name: name for name in measures}):
        results.figures(name, measures[name])
    results.show()


if __name__ == "__main__":
    typer.run(main)
