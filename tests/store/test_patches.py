"""Changing some of a record's values, and values that expire."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.store.test_recovery import ONE, TWO, redis, snapshot, unshared  # noqa: F401
from tests.support.server import run, wait_for
from widerank.features.spec import Side
from widerank.store.connection import Connection
from widerank.store.expiry import current_values
from widerank.store.items import Items
from widerank.store.shards import Shards
from widerank.store.users import Users
from widerank.store.writes import Write

# ruff: noqa: F811


def send(server, method, path, *rows):
    answer = server.http.request(method, f"/v1/{path}", json=rows)
    assert answer.status_code == 200, answer.text
    return answer.json()


def stored(shards, key):
    return current_values(shards.read([key])[0][key])


def test_a_patch_keeps_the_other_values(replicas, ranks_as):
    first, second = replicas
    send(first, "PUT", "items", {"id": "app21", "category": "unheard of", "price": 1})
    rows = {"id": "app21", "Price": 999}, {"id": "app22", "Price": None}, {"id": "app23"}
    assert send(second, "PATCH", "items", *rows) == {"stored": 2, "deleted": 0}
    assert ranks_as(second, "app21", {"category": "unheard of", "price": 999})
    assert ranks_as(second, "app22", {"price": None})
    send(first, "PATCH", "items", {"id": "app21"})
    assert ranks_as(first, "app21", {"category": "unheard of", "price": 999})


def test_rows_for_one_id_in_a_patch_add_up(replicas, ranks_as):
    rows = {"id": "u41", "age": 14}, {"id": "u41", "country": None}, {"id": "u41", "age": 90}
    send(replicas[0], "PATCH", "users", *rows, {"id": "u41"})
    assert ranks_as(replicas[0], "app0", {}, "u41", {"age": 90, "country": None})


def test_concurrent_patches_lose_nothing(redis):
    shards, ids = Shards(Connection(redis.url, timeout=30), Side.USER), ["a", 'b/"é', "c"]

    def writer(name):
        for number in range(10):
            record = json.dumps({f"{name}{number}": 2**63 + number}).encode()
            Write(dict.fromkeys(ids, record), patch=True).apply(shards)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(writer, "wxyz"))
    expected = {f"{name}{number}": 2**63 + number for name in "wxyz" for number in range(10)}
    assert [stored(shards, key) for key in ids] == [expected] * 3


def test_a_record_of_format_1_is_patched_under_any_spelling(redis):
    shards = Shards(Connection(redis.url), Side.ITEM)
    shards.write({"101.0": b'{"category": "games", "price": 1}'})
    Write({"101": TWO}, patch=True).apply(shards)
    assert (stored(shards, "101"), stored(shards, "101.0")) == (
        {"category": "games", "price": 2},
        {},
    )


def test_values_expire_on_every_replica_and_leave_redis(deployment, replicas, ranks_as):
    first, second = replicas
    send(first, "PUT", "items", {"id": "app24", "category": "unheard of"})
    send(
        first, "PATCH", "items?ttl_s=2", {"id": "app24", "price": 999}, {"id": "brief", "price": 1}
    )
    send(first, "PUT", "users?ttl_s=2", {"id": "u42", "age": 90})
    item = {"category": "unheard of", "price": 999}
    wait_for(lambda: ranks_as(second, "app24", item, "u42", {"age": 90}), timeout=2)
    for server in replicas:
        wait_for(lambda at=server: ranks_as(at, "app24", {"category": "unheard of"}, "u42"))
        wait_for(lambda at=server: at.rank(["brief"])["unknown_ids"] == ["brief"])
    for side, key in ((Side.ITEM, "brief"), (Side.USER, "u42")):
        shards = Shards(Connection(deployment.url), side)
        wait_for(lambda shards=shards, key=key: shards.read([key])[0] == {key: None})


def test_each_value_keeps_the_expiry_of_its_own_last_write(redis):
    shards = Shards(Connection(redis.url), Side.ITEM)
    Write({"a": b'{"price":1,"stock":1,"tag":1}'}, ttl=0.5).apply(shards)
    Write({"a": b'{"price":2}'}, patch=True).apply(shards)
    Write({"a": b'{"stock":2}'}, patch=True, ttl=600).apply(shards)
    wait_for(lambda: stored(shards, "a") == {"price": 2, "stock": 2})


class Engine:
    def __init__(self):
        self.items = {}

    def update_items(self, records):
        self.items |= records


def test_an_item_expires_while_redis_is_away(own_redis):
    items, engine = Items(Connection(own_redis.url)), Engine()
    items.attach(engine)
    Write({"a": ONE}, ttl=1).apply(items.shards)
    items.catch_up()
    own_redis.kill()
    assert engine.items == {"a": {"price": 1}}
    items.start()
    wait_for(lambda: engine.items == {"a": {}})
    items.stop()


@pytest.mark.parametrize("loss", ["flush", "snapshot"])
@pytest.mark.parametrize("side", ["items", "users"])
def test_no_recovery_puts_back_what_has_expired(redis, side, loss):
    connection = Connection(redis.url)
    follower = Items(connection) if side == "items" else Users(connection, 10_000)
    follower.shards.write({"brief": ONE, "lasting": ONE})
    lose = redis.flush if loss == "flush" else snapshot(redis)
    Write({"brief": TWO}, ttl=0.3).apply(follower.shards)
    Write({"lasting": TWO}, ttl=600).apply(follower.shards)
    follower.catch_up()
    follower._fetch(["brief", "lasting"])
    before = follower.shards.read(["lasting"])[0]
    time.sleep(0.3)
    lose()
    follower.catch_up()
    assert follower.shards.read(["brief", "lasting"])[0] == {"brief": None} | before


@pytest.mark.parametrize("query", ["ttl_s=0", "ttl_s=nan", "ttl_s=1h", "ttl_s=", "ttl=60"])
def test_a_bad_time_to_live_is_refused(replicas, query):
    answer = replicas[0].http.put(f"/v1/items?{query}", json=[{"id": "never", "price": 1}])
    assert answer.status_code == 422
    assert "ttl_s" in answer.text


def test_a_file_may_patch_and_expire(own_redis, models, tmp_path):
    shards = Shards(Connection(own_redis.url), Side.ITEM)
    shards.write({"app1": b'{"category":"games","price":1}'})
    (tmp_path / "prices.csv").write_text("item_id,price\napp1,5\n")
    places = ("--redis-url", own_redis.url, "--items", tmp_path / "prices.csv", "--models", models)
    result = run("features", "load", *places, "--patch", "--ttl", "1h")
    assert result.returncode == 0, result.stderr
    record = json.loads(shards.read(["app1"])[0]["app1"])
    assert record.pop("widerank:expires") == {"price": pytest.approx(time.time() + 3600, abs=60)}
    assert record == {"category": "games", "price": 5}
