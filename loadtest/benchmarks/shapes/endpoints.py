"""Every endpoint, and `Ranker`, on every shape of log, at a usual size and at ten times that."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Annotated, NamedTuple

import psutil
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis
from loadtest.benchmarks.shapes.calls import CANDIDATES, Call, Calls
from loadtest.benchmarks.shapes.logs import ITEMS, SHAPES, USERS, Shape
from loadtest.harness import options
from loadtest.harness.processes import GENERATOR_CORE, failure, pinned
from loadtest.harness.results import Results
from loadtest.harness.servers import HOST, NO_BUDGET_MS, Server, widerank
from widerank import Ranker

_LOGS = WORK / "shapes" / "endpoint-logs"
_SCALES = (1, 10)
_LEAST_CALLS = 3
_PROBE_CANDIDATES = 10
_PROBE_PAUSE = 0.002


class Cost(NamedTuple):
    ms: float
    """The median, with nothing else going on."""
    cpu_ms: float
    """The mean, with what the server does after it has answered, such as logging."""
    peak_mb: float
    """How far the process's resident set rose."""


@contextmanager
def caller(server: Server) -> Iterator[Callable[[Call], None]]:
    def send(call: Call) -> None:
        connection.request(call.method, call.path, call.body, call.headers)
        response = connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise failure(f"{call.path} answered {response.status}: {answer[:300]!r}", server.log)

    with closing(HTTPConnection(HOST, server.port, timeout=60)) as connection:
        yield send


def _repeat(work: list[Callable[[], object]], seconds: float) -> list[float]:
    """Each piece of work in turn. Returns the milliseconds that each call took."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        began = time.perf_counter()
        work[len(times) % len(work)]()
        times.append(1000 * (time.perf_counter() - began))
    return times


def used_ms(pid: int) -> float:
    """A process's CPU time. It is finer than the clock ticks in which psutil counts."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6


def _cost(pid: int, work: list[Callable[[], object]], seconds: float) -> Cost:
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
    resident = psutil.Process(pid).memory_info().rss
    work[-1]()
    before = used_ms(pid)
    times = _repeat(work, seconds)
    cpu_ms = (used_ms(pid) - before) / len(times)
    peak = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return Cost(median(times), cpu_ms, max(0, peak - resident) / 1e6)


def _worst_wait(server: Server, probe: Call, work: list[Callable[[], object]]) -> float:
    """The longest that a small ranking took, in milliseconds, while `work` ran beside it."""
    with caller(server) as send, ThreadPoolExecutor(1) as pool:
        send(probe)
        working, worst = pool.submit(_repeat, work, 0), 0.0
        while not (worst and working.done()):
            began = time.perf_counter()
            send(probe)
            worst = max(worst, 1000 * (time.perf_counter() - began))
            time.sleep(_PROBE_PAUSE)
        working.result()
    return worst


def _endpoints(
    server: Server, calls: Calls, names: list[str], seconds: float
) -> Iterator[list[object]]:
    probe = calls.of("rank ids", _PROBE_CANDIDATES)[0]
    with caller(server) as send, pinned(GENERATOR_CORE):
        for name in names:
            size = Calls.SIZES[name]
            sizes = [size * scale for scale in _SCALES] if size else [0]
            works = [[partial(send, call) for call in calls.of(name, size)] for size in sizes]
            # Before the others, so that what only a first call does is seen too.
            wait = _worst_wait(server, probe, works[-1])
            costs = [figure for work in works for figure in _cost(server.pid, work, seconds)]
            yield [name, size or None, wait, *costs]


def _ranker(shape: Shape, calls: Calls, seconds: float) -> Iterator[list[object]]:
    ranker, pid = Ranker.load(shape.models(), threads=1), psutil.Process().pid
    for form in ("ids", "objects", "columns"):
        works = [
            [partial(ranker.rank, **query) for query in calls.queries(form, CANDIDATES * scale)]
            for scale in _SCALES
        ]
        costs = [figure for work in works for figure in _cost(pid, work, seconds)]
        yield [f"`Ranker` {form}", CANDIDATES, None, *costs]


def _plain(shape: Shape, calls: Calls, names: list[str], seconds: float) -> Iterator[list[object]]:
    with widerank(shape.models(), "--budget-ms", NO_BUDGET_MS) as server:
        served = [name for name in names if name not in Calls.WRITES]
        yield from _endpoints(server, calls, served, seconds)
    yield from _ranker(shape, calls, seconds)


def _full(shape: Shape, calls: Calls, names: list[str], seconds: float) -> Iterator[list[object]]:
    """Every user and item that is common in the log has live values."""
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, _LOGS, ignore_errors=True)
        more = ("--redis-url", Redis(stack).url, "--log-dir", _LOGS, "--budget-ms", NO_BUDGET_MS)
        server = stack.enter_context(widerank(shape.models(), *more))
        with caller(server) as send:
            send(calls.of("put users", USERS)[0])
            send(calls.of("put items", ITEMS)[0])
        served = [name for name in names if Calls.SIZES[name]]
        yield from _endpoints(server, calls, served, seconds)


def main(
    shapes: Annotated[str, typer.Option(help=f"Any of {', '.join(SHAPES)}.")] = "all",
    endpoints: Annotated[str, typer.Option(help=f"Any of {', '.join(Calls.SIZES)}.")] = "all",
    seconds: Annotated[float, typer.Option(min=0, help="For each measurement.")] = 0.15,
    out: options.Out = options.RESULTS,
) -> None:
    """One worker on one core, with no budget. A size counts candidates, or the rows written.

    `worst wait` is the longest that a ranking of 10 candidates took beside the largest calls.
    """
    names = options.chosen(endpoints, {name: name for name in Calls.SIZES})
    results = Results(out, "endpoints")
    header = ["call", "size", "worst wait ms", "ms", "CPU ms", "peak MB"]
    header += [f"10× {title}" for title in header[3:]]
    for shape in options.chosen(shapes, SHAPES):
        calls = Calls(shape)
        for title, measure in ((shape.name, _plain), (f"{shape.name}, Redis and --log-dir", _full)):
            rows = measure(shape, calls, names, seconds)
            table = [row + [None] * (len(header) - len(row)) for row in rows]
            results.table(title, header, table)
            results.record(**{title: [dict(zip(header, row, strict=True)) for row in table]})
    results.show()


if __name__ == "__main__":
    typer.run(main)
