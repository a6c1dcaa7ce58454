"""A fleet under swaps, restarts and Redis faults; and what Redis and large vocabularies cost."""

import csv
import shutil
import time
from contextlib import ExitStack
from dataclasses import astuple
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Annotated

import msgspec
import numpy as np
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import (
    FOLDER,
    SHIFTS,
    Fleet,
    Redis,
    anonymous_mb,
    live_values,
    store,
)
from loadtest.benchmarks.fleet_versions import add_users, add_variant, extra_user
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.options import RESULTS, Budget, Out, chosen
from loadtest.harness.processes import GENERATOR_CORE, WIDERANK, pinned, run
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import NO_BUDGET_MS, widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import Requests
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing

_PARTS = ("faults", "throughput", "vocabulary", "load")
_OUTAGE_SECONDS = 3


def main(
    parts: Annotated[str, typer.Option(help=", ".join(_PARTS))] = "all",
    models: Annotated[
        Path | None,
        typer.Option(help="A repository with a cross, for `faults`. Default: the demo's."),
    ] = None,
    swaps: Annotated[int, typer.Option(min=SHIFTS)] = 50,
    rate: Annotated[float, typer.Option(min=1, help="Requests a second.")] = 300,
    size: Annotated[int, typer.Option(min=1, help="Candidates a request.")] = 100,
    budget_ms: Budget = 50,
    seconds: Annotated[int, typer.Option(min=2, help="For each steady measurement.")] = 12,
    users: Annotated[int, typer.Option(help="In the large vocabulary.")] = 10_000_000,
    rows: Annotated[int, typer.Option(min=1, help="For `features load`.")] = 500_000,
    out: Out = RESULTS,
) -> None:
    """Exits with an error if any request of `faults` failed or had a wrong score."""
    wanted = chosen(parts, {part: part for part in _PARTS})
    for tool in ("nginx", "redis-server"):
        if not shutil.which(tool):
            raise SystemExit(f"{tool} is not installed; install your system's `{tool}` package")
    demo = WORK / "models" / "demo"
    run([*WIDERANK, "demo", "--folder", demo, "--no-serve"], WORK / "logs" / "demo.log")
    demo /= "models"
    results, faults = Results(out, "fleet"), 0
    if "faults" in wanted:
        with ExitStack() as stack:
            copy = _copy(models or demo, FOLDER / "swapped")
            stack.callback(shutil.rmtree, copy)
            numbers = [add_variant(copy, n % SHIFTS / 2) for n in range(1, swaps + 1)]
            faults = _faults(Fleet(stack, copy, rate, size, budget_ms), numbers, seconds, results)
    if "throughput" in wanted:
        _throughput(demo, seconds, results)
    if "vocabulary" in wanted:
        _vocabulary(demo, users, rate, size, seconds, results)
    if "load" in wanted:
        _load(demo, rows, results)
    results.show()
    if faults:
        raise SystemExit(f"{faults} requests were shed, failed or had a wrong score")


def _copy(models: Path, folder: Path) -> Path:
    """A repository whose version 1 is the live one of `models`."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(Repository(models).open().folder, folder / "1")
    Repository(folder).reroute(lambda _: Routing(1))
    return folder


def _faults(fleet: Fleet, numbers: list[int], seconds: int, results: Results) -> int:
    memory = []

    def swap() -> None:
        for number in numbers:
            fleet.swap(number)
            memory.append(anonymous_mb(fleet.replicas[0].pid))

    actions = {
        "steady": lambda: time.sleep(seconds - 1),
        f"{len(numbers)} swaps": swap,
        "Redis flushed": lambda: (time.sleep(1), fleet.redis.client.flushall()),
        "Redis frozen": lambda: (fleet.redis.freeze(_OUTAGE_SECONDS), time.sleep(2)),
        "Redis killed and restarted": lambda: (fleet.redis.kill(_OUTAGE_SECONDS), time.sleep(2)),
        "rolling restart": fleet.restart,
    }
    phases = {name: fleet.during(action) for name, action in actions.items()}
    steady = phases["steady"].p99_ms
    counts = ["requests", "shed", "failed", "wrong", "wrong but marked", "marked store", "resent"]
    results.table(
        "Two replicas behind nginx",
        ["during", *counts, "p50 ms", "p99 ms", "× steady"],
        [(name, *astuple(phase), phase.p99_ms / steady) for name, phase in phases.items()],
    )
    fifths = [part for part in np.array_split(memory, 5) if len(part)]
    results.table(
        "A replica's private memory through the swaps",
        ["fifth of the swaps", "median MB"],
        [(place, float(np.median(part))) for place, part in enumerate(fifths, 1)],
    )
    delays = [fleet.freshness(f"new-item-{n}") for n in range(10)]
    results.table(
        "From writing an item on one replica to ranking it on the other",
        ["median s", "longest s"],
        [(median(delays), max(delays))],
    )
    results.record(phases=phases, memory_mb=memory, freshness_seconds=delays)
    return sum(phase.shed + phase.failed + phase.wrong for phase in phases.values())


def _throughput(models: Path, seconds: int, results: Results) -> None:
    """Every user and item has live values. The two servers take turns, a second at a time."""
    with ExitStack() as stack:
        url = Redis(stack).url
        plain = stack.enter_context(widerank(models))
        stored = stack.enter_context(widerank(models, "--redis-url", url, name="with-redis"))
        store(stored.port, live_values(models))
        table = []
        for size in (10, 500):
            requests = Requests(Traffic(models), size, top_k=10)
            for body in requests.bodies:
                stored.rank(body)
            turns = [
                [requests.send(server, 1).rate for server in (plain, stored)]
                for _ in range(seconds // 2)
            ]
            without, with_redis = map(median, zip(*turns, strict=True))
            table.append((size, without, with_redis, percent(with_redis / without)))
    results.table(
        "Warm requests a second on one core", ["candidates", "no Redis", "Redis", "share"], table
    )
    results.record(throughput=table)


def _vocabulary(
    demo: Path, users: int, rate: float, size: int, seconds: int, results: Results
) -> None:
    large = FOLDER / f"users-{users}"
    if Repository(large).routing().live != 2:
        number = add_users(_copy(demo, large), users)
        Repository(large).reroute(lambda routing: routing.promoted(number))
    tabled = list(Repository(large).open(1).tables[Side.USER].ids.tokens)
    rng, traffic, table = np.random.default_rng(0), Traffic(demo), []
    extra = list(map(extra_user, rng.integers(users - len(tabled), size=300_000).tolist()))
    for models, ids in ((demo, rng.choice(tabled, len(extra)).tolist()), (large, extra)):
        requests = [traffic.request(size, top_k=10, budget_ms=NO_BUDGET_MS) for _ in range(5000)]
        for request, user in zip(requests, ids, strict=False):
            request["context"]["user_id"] = user
        with widerank(models) as server, pinned(GENERATOR_CORE):
            memory = []
            # Candidates that name their tabled users fill the worker's cache of ids quickly.
            for start in range(len(requests), len(ids), 1000):
                columns = {"id": ["app1"] * 1000, "user_id": ids[start : start + 1000]}
                body = {"candidates": columns, "top_k": 1, "budget_ms": NO_BUDGET_MS}
                server.rank(msgspec.json.encode(body))
                memory.append(anonymous_mb(server.pid))
            bodies = list(map(msgspec.json.encode, requests))
            summary = offer(server.url, bodies, arrivals([(rate, seconds)])).summary()
        known = users if models is large else len(tabled)
        table.append((known, max(memory), summary.p50_ms, summary.p99_ms, percent(summary.ranked)))
    header = ["user ids", "most private MB", "p50 ms", "p99 ms", "answered"]
    results.table("A large vocabulary", header, table)
    results.record(vocabulary=table)


def _load(models: Path, rows: int, results: Results) -> None:
    records = live_values(models)[Side.USER].values()
    names = list({name: None for record in records for name in record})
    cells = [
        ["|".join(v) if isinstance(v, list) else v for v in map(record.get, names)]
        for record in records
    ]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (path := FOLDER / "users.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["user_id", *names])
        writer.writerows([extra_user(n), *row] for n, row in zip(range(rows), cycle(cells)))
    with ExitStack() as stack:
        command = [*WIDERANK, "features", "load", "--redis-url", Redis(stack).url]
        finished = run([*command, "--users", path, "--models", models], WORK / "logs" / "load.log")
    row = (rows, len(names), finished.seconds, rows / finished.seconds, finished.peak_mb)
    header = ["rows", "features", "seconds", "rows a second", "peak MB"]
    results.table("`features load`, from start to exit", header, [row])
    results.record(load=row)


if __name__ == "__main__":
    typer.run(main)
