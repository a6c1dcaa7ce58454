"""Threads, memory, a million items, explanations and batch scoring."""

import time
from contextlib import ExitStack
from statistics import median, quantiles
from typing import Annotated

import polars as pl
import typer

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.processes import CORES, WIDERANK, failure, memory_mb, run
from loadtest.harness.results import Figures, Results
from loadtest.harness.servers import Server, call, widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import Requests

_PAPER = WORKLOADS["wide-deep"]
_ROUNDS = 3


def threads(seconds: int) -> Figures:
    # Only now: pages of onnxruntime that this process shared would lower a server's PSS.
    from widerank import Ranker

    traffic = Traffic(_PAPER.models())
    rankers = {count: Ranker.load(_PAPER.models(), threads=count) for count in (1, 2)}
    times: dict[int, list[float]] = {count: [] for count in rankers}
    while sum(times[1]) < seconds:
        for count, ranker in rankers.items():
            for request in [traffic.request(2_000) for _ in range(10)]:
                began = time.perf_counter()
                ranker.rank(**request)
                times[count].append(time.perf_counter() - began)
    yield "`Ranker`, 2,000 candidates on one thread: median ms", 1000 * median(times[1])
    yield "on two threads: median ms", 1000 * median(times[2])
    yield "one thread's time / two threads'", median(times[1]) / median(times[2])


def memory(seconds: int) -> Figures:
    requests, sizes = Requests(Traffic(_PAPER.models()), 500), []
    for workers in (1, 2):
        with widerank(_PAPER.models(), "--workers", workers, cores=CORES[:workers]) as server:
            _await_workers(server, workers)
            requests.send(server, seconds, connections=16)
            sizes.append(memory_mb(server.pid))
    yield "PSS after load with 100,000 items, one worker: MB", sizes[0]
    yield "two workers and their supervisor: MB", sizes[1]
    yield "the second worker and the supervisor: MB", sizes[1] - sizes[0]


def _await_workers(server: Server, workers: int) -> None:
    """A server is ready as soon as its first worker is."""
    deadline = time.monotonic() + 60
    while server.log.read_text().count("startup complete") < workers:
        if time.monotonic() > deadline:
            raise failure("a worker did not start", server.log)
        time.sleep(0.1)


def million(seconds: int) -> Figures:
    workloads = _PAPER, WORKLOADS["million"]
    requests = [Requests(Traffic(workload.models()), 500) for workload in workloads]
    with ExitStack() as stack:
        servers = [
            stack.enter_context(widerank(workload.models(), "--no-access-log", name=workload.name))
            for workload in workloads
        ]
        pairs = list(zip(requests, servers, strict=True))
        rounds = [
            [workload.send(server, seconds, connections=1).median_ms for workload, server in pairs]
            for _ in range(_ROUNDS)
        ]
        times = [median(column) for column in zip(*rounds, strict=True)]
        for workload, server, milliseconds in zip(workloads, servers, times, strict=True):
            yield f"{workload.items:,} items, 500 candidates: median ms", milliseconds
            yield f"{workload.items:,} items, on one core: seconds to ready", server.ready_seconds
            yield f"{workload.items:,} items: PSS, MB", memory_mb(server.pid)
    yield "time with 1,000,000 items / with 100,000", times[1] / times[0]


def explain(seconds: int) -> Figures:
    times = []
    with widerank(_PAPER.models(), "--no-access-log") as server:
        for body in Traffic(_PAPER.models()).bodies(70 * seconds, [500]):
            began = time.perf_counter()
            status, _ = call(server.port, "/v1/explain", body)
            times.append(1000 * (time.perf_counter() - began))
            if status != 200:
                raise failure(f"/v1/explain answered {status}", server.log)
    yield "`/v1/explain`, 500 candidates: median ms", median(times)
    yield "95th percentile", quantiles(times, n=20)[-1]


def score(seconds: int) -> Figures:
    """The whole command, start-up included, on a log of some length and on twice that."""
    workload = WORKLOADS["default"]
    models, log = workload.models(), pl.read_parquet(workload.folder / "log.parquet")
    for copies, suffix in ((seconds, "parquet"), (2 * seconds, "parquet"), (2 * seconds, "csv")):
        source, scored = (workload.folder / f"{name}.{suffix}" for name in ("rows", "scored"))
        rows = pl.concat([log] * copies, rechunk=False)
        (rows.write_csv if suffix == "csv" else rows.write_parquet)(source)
        command = [*WIDERANK, "score", models, source, "--out", scored]
        finished = run(command, workload.folder / "score.log", CORES[:2])
        name = f"`widerank score`, {len(rows):,} rows of {suffix}"
        yield f"{name}: rows/s", len(rows) / finished.seconds
        yield f"{name}: peak MB", finished.peak_mb
        for file in (source, scored):
            file.unlink()


CHECKS = {check.__name__: check for check in (memory, million, threads, explain, score)}


def main(
    checks: Annotated[str, typer.Option(help=f"Any of {', '.join(CHECKS)}.")] = "all",
    seconds: Annotated[int, typer.Option(min=1, help="Roughly, for each measurement.")] = 3,
    out: options.Out = options.RESULTS,
) -> None:
    """Measure how widerank scales, on the reference workload."""
    results = Results(out, "scale")
    for check in options.chosen(checks, CHECKS):
        results.figures(check.__name__, check(seconds))
    results.show()


if __name__ == "__main__":
    typer.run(main)
