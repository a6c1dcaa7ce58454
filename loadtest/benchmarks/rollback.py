"""How long a rollback takes when Redis holds many live items, beside a cold start."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis, call, live_values, until
from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.options import RESULTS, Budget, Out
from loadtest.harness.processes import GENERATOR_CORE, WIDERANK, pinned, run
from loadtest.harness.results import Figures, Results
from loadtest.harness.servers import Server, widerank
from loadtest.harness.traffic import Traffic
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.store.connection import Connection
from widerank.store.shards import Shards

_FOLDER = WORK / "rollback"
_ROUND_SECONDS = 2


def _store_items(url: str, models: Path, items: int) -> list[str]:
    """Items that no version has seen, each with the features of one that is in the table."""
    records = map(msgspec.json.encode, live_values(models)[Side.ITEM].values())
    ids = [f"live-item-{number}" for number in range(items)]
    Shards(Connection(url, timeout=10), Side.ITEM).write(dict(zip(ids, cycle(records))))
    return ids


def _roll_back(server: Server, models: Path, ids: list[str]) -> float:
    """Seconds until the earlier version answers. It must know the live items."""
    repository, began = Repository(models), time.perf_counter()
    repository.reroute(Routing.rolled_back)
    number = repository.live()
    until(lambda: call(server.port, "GET", "/v1/model")["version"] == number, "the rollback")
    seconds = time.perf_counter() - began
    sample = {"candidates": ids[:: 1 + len(ids) // 500], "budget_ms": 60_000}
    if call(server.port, "POST", "/v1/rank", sample)["unknown_ids"]:
        raise SystemExit("the earlier version lacks live items")
    return seconds


def _measure(source: Path, items: int, rate: float, size: int, budget_ms: float) -> Figures:
    with ExitStack() as stack:
        shutil.rmtree(_FOLDER, ignore_errors=True)
        shutil.copytree(Repository(source).open().folder, _FOLDER / "1")
        stack.callback(shutil.rmtree, _FOLDER)
        routing = Routing(1).promoted(add_variant(_FOLDER, 1)).promoted(add_variant(_FOLDER, 2))
        Repository(_FOLDER).reroute(lambda _: routing)
        redis = Redis(stack)
        ids = _store_items(redis.url, _FOLDER, items)
        bodies = Traffic(_FOLDER).bodies(200, [size], top_k=10, budget_ms=budget_ms)
        server = stack.enter_context(widerank(_FOLDER, "--redis-url", redis.url))
        stack.enter_context(pinned(GENERATOR_CORE))
        yield "cold start: s", server.ready_seconds
        yield "rollback, idle: s", _roll_back(server, _FOLDER, ids)

        steady = offer(server.url, bodies, arrivals([(rate, 2 * _ROUND_SECONDS)]))
        yield "before the rollback: p99 ms", steady.summary().p99_ms
        rounds, seeds = [], count(1)
        with ThreadPoolExecutor(1) as pool:
            rollback = pool.submit(_roll_back, server, _FOLDER, ids)
            while not (rounds and rollback.done()):  # `until` gives up after two minutes.
                due = arrivals([(rate, _ROUND_SECONDS)], next(seeds))
                rounds.append(offer(server.url, bodies, due))
        yield "rollback, under load: s", rollback.result()
        latency = np.concatenate([outcomes.latency for outcomes in rounds])
        in_time = np.concatenate([outcomes.within(budget_ms) for outcomes in rounds])
        yield "during the rollback: p99 ms", 1000 * np.percentile(latency, 99, method="higher")
        yield "during the rollback: % ranked in budget", 100 * in_time.mean()


def main(
    models: Annotated[Path | None, typer.Option(help="Default: the demo's.")] = None,
    items: Annotated[int, typer.Option(min=1, help="Live items.")] = 500_000,
    rate: Annotated[float, typer.Option(min=1, help="Requests a second.")] = 300,
    size: Annotated[int, typer.Option(min=1, help="Candidates a request.")] = 100,
    budget_ms: Budget = 50,
    out: Out = RESULTS,
) -> None:
    """The server has one core. Redis and the load generator share the other."""
    if models is None:
        demo = WORK / "models" / "demo"
        run([*WIDERANK, "demo", "--folder", demo, "--no-serve"], WORK / "logs" / "demo.log")
        models = demo / "models"
    results = Results(out, "rollback")
    results.figures(f"{items:,} live items", _measure(models, items, rate, size, budget_ms))
    results.show()


if __name__ == "__main__":
    typer.run(main)
