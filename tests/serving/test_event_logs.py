"""The three places in which workers share live feedback."""

import os
import re
import shutil
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.support.manual import ROOT
from tests.support.redis_servers import Deployment, Sentinel
from tests.support.server import wait_for
from widerank.journal.events import FolderEvents
from widerank.pacing import Traffic
from widerank.serving.live_signals import LiveSignals
from widerank.serving.memory_events import MemoryEvents
from widerank.signals.event_log import EVENT, FORMAT, START, Batch
from widerank.signals.subjects import id_keys
from widerank.store.connection import Connection
from widerank.store.events import RedisEvents, key_of

LIMIT = 100_000


def batch(number, size=30):
    return Batch(FORMAT, number, ("click",), np.full(size, number, EVENT).tobytes())


def read_all(log, position=START):
    found = []
    while (page := log.read(position))[1] != position:
        found += page[0]
        position = page[1]
    return found, position


@pytest.fixture
def redis(tmp_path):
    deployment = Deployment(tmp_path / "redis")
    yield deployment
    deployment.kill()


@pytest.fixture(params=["memory", "folder", "redis"])
def log(request, tmp_path):
    if request.param == "redis":
        return RedisEvents(Connection(request.getfixturevalue("redis").url), "ranker", LIMIT)
    if request.param == "folder":
        return FolderEvents(tmp_path, "ranker", LIMIT)
    return MemoryEvents("ranker", LIMIT)


def test_a_follower_gets_everything_and_a_newcomer_the_latest_that_fits(log):
    written, followed, position = [batch(n, 1 + n % 60) for n in range(400)], [], START
    for entry in written:
        log.append(entry)
        found, position = read_all(log, position)
        followed += found

    kept, _ = read_all(log)
    assert followed == written
    assert kept == written[-len(kept) :]
    assert 0.6 * LIMIT < sum(len(entry.events) for entry in kept) < 1.05 * LIMIT


@pytest.mark.parametrize("place", ["folder", "redis"])
def test_a_newcomer_gets_a_months_events(place, request, tmp_path):
    times = {days: int(time.time()) - 86_400 * days for days in (31, 29)}
    if place == "redis":
        connection = Connection(request.getfixturevalue("redis").url)
        log = RedisEvents(connection, "ranker")
        with connection.using("test") as client:
            for days, at in times.items():
                entry = {"batch": msgspec.msgpack.encode(batch(days))}
                client.xadd(key_of(connection, "ranker"), entry, f"{1000 * at}-0")
    else:
        log, folder = FolderEvents(tmp_path, "ranker"), tmp_path / "signals" / "ranker"
        folder.mkdir(parents=True)
        for days, at in times.items():
            path = folder / f"{10**9 * at}.events"
            path.write_bytes(msgspec.json.encode(batch(days)) + b"\n")
            os.utime(path, (at, at))
    log.append(batch(0))

    assert read_all(log)[0] == [batch(29), batch(0)]


def test_a_batch_of_a_newer_format_is_skipped(log):
    for entry in (batch(1), Batch(FORMAT + 1, 0, ("click",), b""), batch(2)):
        log.append(entry)

    assert read_all(log)[0] == [batch(1), batch(2)]


def test_a_torn_line_or_a_deleted_folder_loses_nothing_later(tmp_path):
    log = FolderEvents(tmp_path, "ranker")
    log.append(batch(1))
    (file,) = tmp_path.rglob("*.events")
    file.write_bytes(file.read_bytes() + b'{"format":1,"rec')
    first, position = read_all(log)
    log.append(batch(2))
    second, position = read_all(log, position)
    assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0
    shutil.rmtree(tmp_path / "signals")
    log.append(batch(3))

    assert [first, second, read_all(log, position)[0]] == [[batch(1)], [batch(2)], [batch(3)]]


@pytest.mark.parametrize("size", [1, 3], ids=["single", "cluster"])
def test_the_documented_acl_is_enough_and_a_flush_loses_nothing_later(size, request, tmp_path):
    redis = Deployment(tmp_path / "redis", size)
    request.addfinalizer(redis.kill)
    manual = (ROOT / "docs" / "redis.md").read_text()
    for node in redis.nodes:
        node.client.execute_command(*re.findall(r"^ACL SETUSER .*$", manual, re.M)[0].split())
    connection = Connection(f"redis://widerank:PASSWORD@127.0.0.1:{redis.nodes[0].port}")
    log = RedisEvents(connection, "ranker")

    log.append(batch(1))
    first, position = read_all(log)
    redis.flush()
    log.append(batch(2))

    assert (first, read_all(log, position)[0]) == ([batch(1)], [batch(2)])
    assert read_all(RedisEvents(connection, "other"))[0] == []


def test_redis_is_trimmed_even_while_no_version_has_signals(redis):
    connection = Connection(redis.url)
    signals = LiveSignals(lambda: RedisEvents(connection, "ranker", LIMIT), Traffic())

    def latest():
        return read_all(RedisEvents(connection, "ranker"))[0]

    for number in range(5):
        signals.submit(batch(number, 2500))
        wait_for(lambda number=number: batch(number, 2500) in latest())
    signals.close()

    assert batch(0, 2500) not in latest()


def test_sentinel(redis, request, tmp_path):
    sentinel = Sentinel(tmp_path / "sentinel", redis.nodes[0])
    request.addfinalizer(sentinel.kill)
    RedisEvents(Connection(sentinel.url), "ranker").append(batch(1))

    assert read_all(RedisEvents(Connection(redis.url), "ranker"))[0] == [batch(1)]


def test_stored_events_are_read():
    folder = Path(__file__).parents[1] / "stored" / "logs-format-2"
    (stored,), _ = read_all(FolderEvents(folder, "ranker"))

    events = stored.array()
    assert stored.heads == ("click", "like", "watch_s")
    assert events["kind"].tolist() == [0, 0, 2, 3, 4]
    assert (events["user"] == id_keys(["u1"])).all()
    assert (events["item"] == id_keys(["app3", "app1", "app1", "app1", "app1"])).all()
    assert (events["time"] == stored.received).all()
