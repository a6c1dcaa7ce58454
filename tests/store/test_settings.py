"""URLs and permissions: each works as docs/redis.md says, or is refused at start-up."""

import re
from pathlib import Path

import pytest

from tests.support.redis_servers import Deployment
from tests.support.server import run, wait_for
from widerank.errors import InputError
from widerank.features.spec import Side
from widerank.signals.event_log import START
from widerank.store.connection import Connection, SettingsError
from widerank.store.events import RedisEvents
from widerank.store.items import Items
from widerank.store.shards import Shards
from widerank.store.store import Store
from widerank.store.url import RedisUrl

MANUAL = Path(__file__).parents[2] / "docs" / "redis.md"


@pytest.mark.parametrize(
    "query",
    ["decode_responses=True", "decode_responses=false", "protocol=3&encoding=latin-1", "db=0"],
)
def test_options_that_change_replies_change_nothing(deployment, query):
    items, records = Items(Connection(f"{deployment.url}?{query}")), {"café": b'{"price":1}'}
    items.shards.write(records)
    items.catch_up()
    assert items._known(0)["café"] == records["café"]
    assert Shards(Connection(deployment.url), Side.ITEM).read(records)[0] == records


def test_a_database_that_does_not_exist_stops_the_server(deployment, models):
    url = f"{deployment.url}/99"
    result = run("serve", models, "--port", 0, "--workers", 1, "--redis-url", url, timeout=60)
    assert result.returncode == 1
    assert ("only database 0" if deployment.nodes[1:] else "no database with") in result.stderr


def test_a_sentinel_url_is_taken_apart():
    url = RedisUrl.parse("rediss+sentinel://me:p%40@a,[::1]:5/my%20name/2?sentinel_password=s%26")
    assert (url.sentinels, url.primary_name) == ((("a", 26379), ("::1", 5)), "my name")
    assert url.sentinel_login == {"username": None, "password": "s&"}
    assert url.options().items() >= {"username": "me", "password": "p@", "db": 2}.items()


@pytest.mark.parametrize(
    "url",
    [
        "hunter2@127.0.0.1",
        "redis://:hunter2/x@127.0.0.1",
        "redis://:hunter2#x@127.0.0.1",
        "redis://127.0.0.1:1/hunter2@127.0.0.1",
        "redis://127.0.0.1:1?pasword=hunter2",
        "redis://:hunter2@127.0.0.1:1/features",
        "redis+sentinel://:hunter2@127.0.0.1:1",
        "redis+sentinel://:hunter2@127.0.0.1:1,/features",
    ],
)
def test_an_unreadable_url_is_not_shown(url):
    with pytest.raises(InputError) as raised:
        Connection(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("size", [1, 3], ids=["single", "cluster"])
def test_the_documented_acl_is_enough(size, request, tmp_path, models, serve, ranks_as):
    redis = Deployment(tmp_path / "redis", size)
    request.addfinalizer(redis.kill)
    (command,) = re.findall(r"^ACL SETUSER .*$", MANUAL.read_text(), re.MULTILINE)
    for node in redis.nodes:
        node.client.execute_command(*command.split())
    url = f"redis://widerank:PASSWORD@127.0.0.1:{redis.nodes[0].port}/{int(size == 1)}"
    items = Shards(Connection(url), Side.ITEM)

    server = serve(models, "--redis-url", url)
    server.http.put("/v1/users", json=[{"id": "u1", "age": 90}]).raise_for_status()
    server.http.put("/v1/items", json=[{"id": "app1", "price": 999}]).raise_for_status()
    assert ranks_as(server, "app1", {"price": 999}, "u1", {"age": 90})
    redis.flush()
    wait_for(lambda: items.read(["app1"])[0]["app1"])
    wait_for(lambda: server.metric("widerank_store_incomplete"))
    (tmp_path / "items.csv").write_text("item_id,price\napp2,999\n")
    load = ("load", "--items", tmp_path / "items.csv")
    for arguments in (load, ("restored",), ("clear", "--users", "--items")):
        result = run("features", *arguments, "--redis-url", url)
        assert result.returncode == 0, result.stderr
    wait_for(lambda: ranks_as(server, "app1", {}, "u1"))

    server.http.patch("/v1/users?ttl_s=60", json=[{"id": "u2", "age": 9}]).raise_for_status()
    server.http.post("/v1/feedback", json={"user": "u2", "id": "app1"}).raise_for_status()
    wait_for(lambda: RedisEvents(items.connection, "ranker").read(START)[0])
    (more,) = re.findall(r"Add `(\+scan .*?)`", MANUAL.read_text())
    for node in redis.nodes:
        assert node.client.execute_command("ACL", "LOG") == []
        node.client.execute_command("ACL", "SETUSER", "widerank", *more.split())
    result = run("forget", "u2", "--redis-url", url)
    assert "erased 1 record and 1 event" in result.stdout, result.stderr

    assert server.metric("widerank_store_up") == 2
    for node in redis.nodes:
        assert node.client.execute_command("ACL", "LOG") == []


def test_a_user_that_may_not_read_stops_the_start(own_redis):
    node = own_redis.nodes[0]
    node.client.execute_command("ACL", "SETUSER", "other", "on", ">secret", "~other:*", "+@all")
    with pytest.raises(SettingsError, match="grant the ACL"):
        Store(f"redis://other:secret@127.0.0.1:{node.port}", user_cache_mb=1)
