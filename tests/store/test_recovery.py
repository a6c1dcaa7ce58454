"""Workers' copies against a Redis that has lost writes, on one server and on a cluster."""

from contextlib import suppress
from itertools import count

import pytest
from redis import Redis, RedisCluster
from redis.cluster import ClusterPipeline

from tests.support.redis_servers import Deployment
from tests.support.server import wait_for
from widerank.features.spec import Side
from widerank.store import shards as layout
from widerank.store.connection import Connection, StoreError
from widerank.store.items import Items
from widerank.store.shards import Shards
from widerank.store.users import Users

ONE, TWO, THREE = (b'{"price":%d}' % price for price in (1, 2, 3))


@pytest.fixture(scope="module", params=[1, 3], ids=["single", "cluster"])
def unshared(request, tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("redis"), request.param)
    yield deployment
    deployment.kill()


@pytest.fixture
def redis(unshared):
    unshared.flush()
    return unshared


def snapshot(redis):
    """Returns a function that takes Redis back to now."""
    dumps = [(client, key, client.dump(key)) for key, client in redis.keys("*").items()]

    def revert():
        redis.flush()
        for client, key, content in dumps:
            client.restore(key, 0, content)

    return revert


def written(follower, records):
    follower.shards.write(records)
    follower.catch_up()


@pytest.mark.parametrize("lost", ["*", "*values"], ids=["flushed", "evicted"])
def test_what_is_written_after_a_loss_is_not_undone(redis, lost):
    items = Items(Connection(redis.url))
    written(items, dict.fromkeys("abc", ONE))
    redis.flush(lost)
    written(items, {"a": None, "b": TWO})
    assert items.shards.read("abc")[0] == {"a": None, "b": TWO, "c": ONE}


@pytest.mark.parametrize("later_writes", [0, 5])
def test_an_older_snapshot_reverts_no_change_to_an_item(redis, later_writes):
    items = Items(Connection(redis.url))
    written(items, dict.fromkeys(["kept", "changed", "deleted", "rewritten"], ONE))
    revert = snapshot(redis)
    written(items, {"changed": TWO, "deleted": None, "added": TWO, "rewritten": TWO})
    revert()
    later = {"rewritten": THREE, "new": THREE} if later_writes else {}
    for _ in range(later_writes):
        items.shards.write(later)
    items.catch_up()
    right = {"kept": ONE, "changed": TWO, "deleted": None, "added": TWO, "rewritten": TWO} | later
    assert items.shards.read(right)[0] == right


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["staler first", "fresher first"])
@pytest.mark.parametrize("flushed", [False, True])
def test_the_fresher_of_two_copies_wins(redis, order, flushed):
    replicas = staler, fresher = [Items(Connection(redis.url)) for _ in range(2)]
    written(staler, {"x": ONE})
    lose = redis.flush if flushed else snapshot(redis)
    written(staler, {"x": TWO})
    written(fresher, {"x": THREE, "y": THREE})
    lose()
    for place in order * 2:
        replicas[place].catch_up()
    right = {"x": THREE, "y": THREE}
    assert staler._known(0) == fresher._known(0) == fresher.shards.read("xy")[0] == right


def test_a_write_in_the_middle_of_putting_back_stands(redis, monkeypatch):
    items, client = Items(Connection(redis.url)), Shards(Connection(redis.url), Side.ITEM)
    written(items, {"a": ONE, "b": ONE})
    redis.flush()
    queue, writes = items.shards.queue_write, [{"a": TWO}]

    def overtaken(transaction, shard, records, **fields):
        if records and writes:
            client.write(writes.pop())
        queue(transaction, shard, records, **fields)

    monkeypatch.setattr(items.shards, "queue_write", overtaken)
    items.catch_up()
    assert client.read("ab")[0] == {"a": TWO, "b": ONE}


def test_a_copy_overwrites_nothing_once_the_log_has_moved_on(redis, monkeypatch):
    monkeypatch.setattr(layout, "_LOG_LENGTH", 1)
    items = Items(Connection(redis.url))
    written(items, {"a": ONE, "b": ONE})
    redis.flush()
    items.shards.write({"a": TWO})
    items.shards.write({"c": TWO})
    ((log, client),) = redis.keys("*changes").items()
    client.xtrim(log, 1, approximate=False)
    items.catch_up()
    assert items.shards.read("ab")[0] == {"a": TWO, "b": ONE}


def test_after_an_older_snapshot_cached_users_are_put_back_and_all_are_in_doubt(redis):
    users = Users(Connection(redis.url), 10_000)
    written(users, dict.fromkeys(["changed", "deleted", "uncached"], ONE))
    revert = snapshot(redis)
    written(users, {"changed": TWO, "deleted": None, "uncached": TWO})
    users._fetch(["changed", "deleted"])
    assert not users.may_be_lost("uncached", TWO)
    revert()
    users.catch_up()
    assert users.shards.read(["changed", "deleted"])[0] == {"changed": TWO, "deleted": None}
    assert users.may_be_lost("uncached", ONE)
    users.shards.clear()
    users.catch_up()
    assert not users.may_be_lost("uncached", None)


def interrupt(monkeypatch, method, call, action):
    """Run `action` just before the `call`th use from now of one of redis-py's commands."""
    original, calls = getattr(Redis, method), count(1)

    def interrupted(*arguments, **options):
        if next(calls) == call:
            action()
        return original(*arguments, **options)

    for client in (Redis, ClusterPipeline, RedisCluster):
        monkeypatch.setattr(client, method, interrupted)


def settle(follower):
    """Poll as the follower's thread does, where a poll that fails is followed by another."""
    with suppress(StoreError):
        follower.catch_up()
    follower.catch_up()


@pytest.mark.parametrize("second", ["flushed", "evicted", "reverted"])
@pytest.mark.parametrize("during", ["xadd", "hscan"], ids=["putting back", "reading again"])
def test_a_second_loss_during_recovery_costs_no_item(redis, monkeypatch, second, during):
    items, right = Items(Connection(redis.url)), {f"app{n}": ONE for n in range(2100)}
    written(items, right)
    redis.flush()
    losses = {"flushed": redis.flush, "evicted": lambda: redis.flush("*values")}
    interrupt(monkeypatch, "xadd", 3, lambda: losses.update(reverted=snapshot(redis)))
    interrupt(monkeypatch, during, 4, lambda: losses.pop(second)())
    settle(items)
    assert second not in losses
    assert items._known(0) == items.shards.read(right)[0] == right


def test_a_step_back_while_changes_are_read_deletes_no_item(redis, monkeypatch):
    items = Items(Connection(redis.url))
    written(items, {"a": ONE})
    revert = snapshot(redis)
    written(items, {"b": ONE})
    items.shards.write({"b": TWO})
    changed = items._changed
    monkeypatch.setattr(items, "_changed", lambda *arguments: (revert(), changed(*arguments)))
    with suppress(StoreError):
        items.catch_up()
    monkeypatch.undo()
    items.catch_up()
    assert items.shards.read("ab")[0] == {"a": ONE, "b": ONE}


def test_an_item_that_is_evicted_just_after_a_write_is_not_taken_for_deleted(redis):
    items = Items(Connection(redis.url))
    written(items, {"a": ONE, "b": ONE})
    items.shards.write({"a": TWO, "b": None})
    redis.flush("*values")
    items.catch_up()
    assert items.shards.read("ab")[0] == {"a": ONE, "b": None}


def test_cached_users_are_put_back_after_every_flush(redis):
    users = Users(Connection(redis.url), 10_000)
    written(users, {"cached": ONE})
    users._fetch(["cached"])
    for _ in range(2):
        redis.flush()
        users.catch_up()
        assert users.shards.read(["cached"])[0] == {"cached": ONE}


def test_a_server_keeps_its_items_through_repeated_flushes(own_redis, models, serve):
    ids, client = [f"new{n}" for n in range(20_000)], own_redis.nodes[0].client
    Shards(Connection(own_redis.url), Side.ITEM).write(dict.fromkeys(ids, ONE))
    server = serve(models, "--redis-url", own_redis.url)
    for _ in range(3):
        client.flushall()
        wait_for(lambda: client.hlen("widerank:{items:0}:values") > 500)
    wait_for(lambda: server.metric("widerank_store_losses_total", side="item"))
    wait_for(lambda: client.hlen("widerank:{items:0}:values") >= len(ids), timeout=30)
    wait_for(lambda: server.rank(ids[::20])["degraded"] == [])
    assert server.rank(ids[::20])["unknown_ids"] == []


def test_a_second_flush_does_not_hide_the_first(redis):
    users = Users(Connection(redis.url), 10_000)
    written(users, {"uncached": ONE})
    for _ in range(2):
        redis.flush()
        users.catch_up()
        assert users.may_be_lost("uncached", None)
