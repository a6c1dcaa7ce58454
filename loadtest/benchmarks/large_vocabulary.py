"""Why a large vocabulary is searched in its files: the same lookups there and in Redis."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis
from loadtest.benchmarks.fleet_versions import extra_user
from loadtest.harness import options
from loadtest.harness.results import Figures, Results
from widerank.features.spec import FIRST_KNOWN
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary

_FOLDER = WORK / "large-vocabulary"
_KEY = "vocabulary"
_AT_ONCE = 10_000
_LOOKUPS = {1: 5000, 500: 300}  # By the ids in each.


def _timed(where: str, look_up: Callable[[list[str]], list[int]], ids: int) -> Figures:
    """Ids are drawn evenly, so a worker's own cache hardly ever has one."""
    for size, count in _LOOKUPS.items():
        times = []
        for numbers in np.random.default_rng(size).integers(ids, size=(count, size)):
            tokens, began = list(map(extra_user, numbers.tolist())), time.perf_counter()
            codes = look_up(tokens)
            times.append(1000 * (time.perf_counter() - began))
            if codes != (FIRST_KNOWN + numbers).tolist():
                raise SystemExit(f"{where}: a wrong code")
        for percentile in (50, 99):
            name = f"{where}, {size} at a time: p{percentile} ms"
            yield name, float(np.percentile(times, percentile))


def _in_files(where: str, ids: int) -> Figures:
    vocabulary = Vocabulary.open(_FOLDER)
    return _timed(where, lambda tokens: vocabulary.codes(tokens, id_token).tolist(), ids)


def _evict(files: Iterator[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _measure(ids: int) -> Figures:
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, _FOLDER)
        Vocabulary.of(map(extra_user, range(ids))).save(_FOLDER)
        yield (
            "files, shared by all workers: MB",
            sum(p.stat().st_size for p in _FOLDER.iterdir()) / 1e6,
        )
        yield from _in_files("files", ids)
        _evict(_FOLDER.iterdir())
        yield from _in_files("files, just dropped from the page cache", ids)

        client, began = Redis(stack).client, time.perf_counter()
        client.config_set("appendonly", "no")
        for start in range(0, ids, _AT_ONCE):
            numbers = range(start, min(ids, start + _AT_ONCE))
            client.hset(_KEY, mapping={extra_user(n): FIRST_KNOWN + n for n in numbers})
        yield "Redis, filling one hash: s", time.perf_counter() - began
        yield "Redis: MB", client.info("memory")["used_memory"] / 1e6
        yield from _timed("Redis", lambda tokens: list(map(int, client.hmget(_KEY, tokens))), ids)


def main(
    ids: Annotated[int, typer.Option(min=1)] = 10_000_000, out: options.Out = options.RESULTS
) -> None:
    """Redis has its best case: on loopback, idle, and called from the asking thread."""
    results = Results(out, "large-vocabulary")
    results.figures(f"{ids:,} ids", _measure(ids))
    results.show()


if __name__ == "__main__":
    typer.run(main)
