"""What a new replica reads from a bucket, and how fast, with Redis's vocabularies and without.

The bucket is SeaweedFS on loopback. A distant one is imitated by delaying each request.
"""

import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from loadtest import WORK
from loadtest.benchmarks.fleet_rig import Redis
from loadtest.benchmarks.fleet_versions import add_users
from loadtest.harness import options
from loadtest.harness.results import Results
from loadtest.harness.s3 import BUCKET, Relay, S3Server, environment, leave_real_clouds_alone
from widerank.buckets import Bucket, in_parallel
from widerank.paths import location
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.storage.mirror import Mirror
from widerank.store.connection import Connection
from widerank.store.vocabularies import VocabularyCache

_FOLDER = WORK / "buckets"
_DELAYS_MS = (0, 30)
_ROUNDS = 3
_REPLICAS = 4


def _upload(folder: Path, url: Path) -> None:
    bucket, files = Bucket(url), filter(Path.is_file, folder.rglob("*"))
    in_parallel(lambda path: bucket.upload(path.relative_to(folder).as_posix(), path), files)


def _start(url: Path, redis_url: str | None) -> float:
    """Seconds from an empty mirror to an opened version. The rest of a start is the same."""
    with tempfile.TemporaryDirectory(dir=_FOLDER) as folder:
        began = time.perf_counter()
        cache = VocabularyCache(Connection(redis_url)).fill if redis_url else None
        mirror = Mirror(url, Path(folder), cache)
        if problem := mirror.refresh(now=True):
            raise SystemExit(problem)
        Repository(url, mirror).open()
        return time.perf_counter() - began


def _reads(url: Path, redis_url: str | None, relay: Relay, replicas: int) -> list[object]:
    """The requests to the bucket, and the MB from it, of replicas that start together."""
    relay.requests.clear()
    relay.received.clear()
    with ThreadPoolExecutor(replicas) as pool:
        list(pool.map(lambda _: _start(url, redis_url), range(replicas)))
    return [len(relay.requests), sum(relay.received) / 1e6]


def _measure(url: Path, redis: Redis, relay: Relay) -> list[list[object]]:
    """A row for each of: no Redis, an empty one, and one that has the vocabularies."""
    cases = {"no Redis": None, "Redis, empty": redis.url, "Redis, filled": redis.url}
    rows: dict[str, list[object]] = {name: [name] for name in cases}
    for replicas in (1, _REPLICAS):
        redis.client.flushall()
        for name, redis_url in cases.items():
            rows[name] += _reads(url, redis_url, relay, replicas)
    for delay_ms in _DELAYS_MS:
        relay.delay = delay_ms / 1000
        times: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(_ROUNDS):
            redis.client.flushall()
            for name, redis_url in cases.items():
                times[name].append(_start(url, redis_url))
        for name in cases:
            rows[name].append(statistics.median(times[name]))
    relay.delay = 0
    return list(rows.values())


def main(
    models: Annotated[Path, typer.Argument(help="A repository whose live version has users.")],
    users: Annotated[int, typer.Option(help="In a second, larger version.")] = 1_000_000,
    out: options.Out = options.RESULTS,
) -> None:
    """Needs `weed` (SeaweedFS) and `redis-server` on PATH."""
    results = Results(out, "buckets")
    leave_real_clouds_alone()
    with ExitStack() as stack:
        shutil.rmtree(_FOLDER, ignore_errors=True)
        local = _FOLDER / "models"
        shutil.copytree(Repository(models).open().folder, local / "1")
        stack.callback(shutil.rmtree, _FOLDER)
        (_FOLDER / "s3").mkdir()
        stack.callback((server := S3Server(_FOLDER / "s3")).kill)
        stack.callback((relay := Relay(server)).close)
        os.environ.update(environment(relay.url))
        redis = Redis(stack)
        redis.client.config_set("appendonly", "no")
        titles = {1: "The version as it is", add_users(local, users): f"With {users:,} users"}
        header = ["", "requests", "MB", f"requests of {_REPLICAS}", f"MB of {_REPLICAS}"]
        header += [f"seconds, {delay_ms} ms away" for delay_ms in _DELAYS_MS]
        for number, title in titles.items():
            url = location(f"s3://{BUCKET}/models-{number}")
            _upload(local / str(number), url / "1")
            Repository(url).reroute(lambda _: Routing(1))
            results.table(title, header, rows := _measure(url, redis, relay))
            results.record(**{title: rows})
    results.show()


if __name__ == "__main__":
    typer.run(main)
