"""Forgetting users in Redis, on one server and on a cluster."""

import time

import numpy as np
import pytest

from tests.store.test_recovery import ONE, TWO, redis, snapshot, unshared, written  # noqa: F401
from tests.support.forgotten import forgotten, keys_with
from widerank.journal.events import FolderEvents
from widerank.serving.memory_events import MemoryEvents
from widerank.signals.anonymising import Anonymiser
from widerank.signals.event_log import EVENT, FORMAT, START, Batch
from widerank.signals.subjects import id_keys
from widerank.store import erasure
from widerank.store.connection import Connection
from widerank.store.events import RedisEvents
from widerank.store.forgotten import RedisForgotten
from widerank.store.users import Users

# ruff: noqa: F811
GONE = "gone-user"


def forget(connection, *ids):
    RedisForgotten(connection).record(users := forgotten(*ids))
    return erasure.erase(connection, users)


def batch(*users, item=1):
    events = np.zeros(len(users), EVENT)
    events["user"], events["item"], events["time"] = id_keys(users), item, time.time()
    return Batch(FORMAT, time.time(), ("click",), events.tobytes())


def all_events(log, after=START):
    events = [np.zeros(0, EVENT)]
    while (page := log.read(after))[1] != after:
        events, after = events + [found.array() for found in page[0]], page[1]
    return np.concatenate(events), after


def test_every_spelling_goes_under_one_prefix_only(redis):
    ours, theirs = (Users(Connection(redis.url, prefix=name), 10_000) for name in ("a", "a:b"))
    spellings = ["zo\u00eb-user", "zoe\u0308-user", "987654321", "987654321.0", "987654321.00"]
    for users in (ours, theirs):
        written(users, dict.fromkeys([*spellings, "stays"], ONE))
    assert forget(ours.shards.connection, "zo\u00eb-user", 987654321).records == 5
    assert all(key.startswith(b"a:b:") for name in spellings for key in keys_with(redis, name))
    assert all(theirs.shards.read(spellings)[0].values())
    assert ours.shards.read(["stays"])[0] == {"stays": ONE}


def test_a_worker_follows_on_from_where_it_was_and_sees_no_loss(redis):
    users = Users(Connection(redis.url), 10_000)
    others = [f"u{number}" for number in range(30)]
    written(users, dict.fromkeys([GONE, *others], ONE))
    users._fetch([GONE, *others])
    users.shards.write(dict.fromkeys([GONE, *others], TWO))
    forget(users.shards.connection, GONE)
    users.catch_up()
    assert users.cached(GONE) == (None, True)
    assert all(users.cached(other) == (ONE, False) for other in others)
    assert not any(users.may_be_lost(other, None) for other in others)


@pytest.mark.parametrize("heard", ["from Redis", "only from a file"])
def test_a_worker_does_not_put_them_back_after_a_flush(redis, heard):
    connection = Connection(redis.url)
    users = Users(connection, 10_000)
    written(users, {GONE: ONE, "stays": ONE})
    users._fetch([GONE, "stays"])
    forget(connection, GONE)
    if heard == "from Redis":
        users.catch_up()
    else:
        users.forgotten.refreshers.append(lambda: users.forgotten.add(forgotten(GONE)))
    redis.flush()
    users.catch_up()
    assert users.shards.read(["stays"])[0] == {"stays": ONE}
    assert keys_with(redis, GONE) == []
    assert (GONE in RedisForgotten(connection).read()) == (heard == "from Redis")


def test_an_older_snapshot_gets_the_record_back_and_is_not_served(redis):
    connection = Connection(redis.url)
    users = Users(connection, 10_000)
    written(users, {GONE: ONE})
    revert = snapshot(redis)
    forget(connection, GONE)
    users.catch_up()
    revert()
    users.catch_up()
    users._fetch([GONE])
    assert users.cached(GONE) == (None, True)
    erasure.erase(connection, RedisForgotten(connection).read())
    assert keys_with(redis, GONE) == []


@pytest.mark.parametrize("meanwhile", ["an append", "another run"])
def test_a_stream_is_rewritten_beside_other_writers(redis, monkeypatch, meanwhile):
    connection = Connection(redis.url)
    log = RedisEvents(connection, "ranker")
    for item in range(1, 101):
        log.append(batch(GONE, "second-user", "stays", item=item))
    pages, passes = erasure._pages, []

    def interrupted(connection, stream):
        yield from pages(connection, stream)
        passes.append(stream)
        if "events" in stream and passes.count(stream) == 1:
            log.append(batch("stays", item=101))
            if meanwhile == "another run":
                forget(connection, "second-user")

    monkeypatch.setattr(erasure, "_pages", interrupted)
    assert forget(connection, GONE).events == 100
    events, _ = all_events(log)
    assert events["item"][events["user"] == id_keys(["stays"])].tolist() == list(range(1, 102))
    assert keys_with(redis, GONE) == []
    assert bool(keys_with(redis, "second-user")) == (meanwhile == "an append")
    ((key, client),) = redis.keys("*:log").items()
    assert client.ttl(key) > 86_400
    assert not redis.keys("*:copy:*")


@pytest.mark.parametrize("kind", ["folder", "memory"])
def test_the_other_event_logs_keep_readers_positions_and_count_no_repeat(tmp_path, kind):
    log = FolderEvents(tmp_path, "ranker") if kind == "folder" else MemoryEvents("a", 1 << 16)
    log.append(batch(GONE, "stays", GONE))
    _, position = all_events(log)
    log.append(batch("stays", GONE, item=2))
    log.rewrite(Anonymiser(forgotten(GONE)))
    (stays,) = id_keys(["stays"]).tolist()
    assert all_events(log, position)[0]["user"].tolist() == [stays, 0]
    counted = [event for event in all_events(log)[0] if event["time"]]
    assert [(x["user"], x["item"]) for x in counted] == [(0, 1), (stays, 1), (stays, 2), (0, 2)]
