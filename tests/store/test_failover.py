"""A running server, while the primary changes or a cluster moves."""

from contextlib import ExitStack, suppress

import pytest

from tests.support.redis_servers import Alias, Deployment, Node, Sentinel, free_port
from tests.support.server import wait_for
from widerank.features.spec import Side
from widerank.store.connection import Connection, SettingsError, StoreError
from widerank.store.shards import Shards


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def pair(tmp_path, cleanup):
    """A primary and its replica."""
    primary, replica = nodes = [Node(tmp_path / name) for name in ("primary", "replica")]
    for node in nodes:
        cleanup(node.kill)
    replica.replicate(primary)
    return nodes


def stores(server, item_id, price):
    return server.http.put("/v1/items", json=[{"id": item_id, "price": price}]).is_success


def wait_for_replica(primary, replica):
    offset = primary.client.info("replication")["master_repl_offset"]
    wait_for(lambda: replica.client.info("replication")["slave_repl_offset"] >= offset)


def test_writes_leave_a_node_that_has_become_read_only(pair, cleanup, models, serve, ranks_as):
    old, new = pair
    alias = Alias(old)
    cleanup(alias.close)
    server = serve(models, "--redis-url", alias.url)
    assert stores(server, "app1", 999)
    wait_for_replica(old, new)

    new.client.replicaof("NO", "ONE")
    old.replicate(new)
    wait_for(lambda: server.metric("widerank_store_up") == 0, timeout=20)
    assert not stores(server, "app2", 999)
    Shards(Connection(new.url), Side.ITEM).write({"app3": b'{"price":999}'})
    wait_for(lambda: ranks_as(server, "app3", {"price": 999}))

    alias.node = new
    wait_for(lambda: server.metric("widerank_store_up") == 2)
    assert stores(server, "app2", 999)
    for item_id in ("app1", "app2"):
        wait_for(lambda item_id=item_id: ranks_as(server, item_id, {"price": 999}))
    assert not server.metric("widerank_store_losses_total")


def test_a_cluster_is_found_again_at_new_addresses(tmp_path, cleanup, models, serve, ranks_as):
    cluster = Deployment(tmp_path, 3)
    cleanup(cluster.kill)
    alias = Alias(cluster.nodes[0])
    cleanup(alias.close)
    server = serve(models, "--redis-url", alias.url)
    assert stores(server, "app1", 999)

    cluster.move(cluster.nodes)
    wait_for(lambda: stores(server, "app2", 999), timeout=30)
    for item_id in ("app1", "app2"):
        wait_for(lambda item_id=item_id: ranks_as(server, item_id, {"price": 999}))
    wait_for(lambda: server.metric("widerank_store_up") == 2)


def test_a_cluster_is_followed_when_the_node_in_the_url_has_gone(tmp_path, cleanup):
    cluster = Deployment(tmp_path, 3)
    cleanup(cluster.kill)
    alias = Alias(cluster.nodes[0])
    users, records = Shards(Connection(alias.url), Side.USER), {f"u{n}": b"{}" for n in range(50)}
    users.write(records)
    alias.close()

    cluster.move(cluster.nodes[:2])

    def reads():
        with suppress(StoreError):
            return users.read(records)[0] == records

    wait_for(reads, timeout=30)


def test_a_server_follows_sentinel_to_the_new_primary(
    pair, tmp_path, cleanup, models, serve, ranks_as
):
    old, new = pair
    sentinel = Sentinel(tmp_path / "sentinel", old)
    cleanup(sentinel.kill)
    # The first Sentinel in the list is down.
    url = sentinel.url.replace("@", f"@127.0.0.1:{free_port()},").replace("?", "/3?")
    server = serve(models, "--redis-url", url)
    assert stores(server, "app1", 999)
    wait_for_replica(old, new)
    wait_for(lambda: sentinel.client.sentinel_slaves("features"))

    old.kill()
    wait_for(lambda: stores(server, "app2", 999))
    wait_for(lambda: ranks_as(server, "app1", {"price": 999}))
    stored = Shards(Connection(f"{new.url}/3"), Side.ITEM).read(["app1", "app2"])[0]
    assert list(stored.values()) == [b'{"price":999}'] * 2
    assert "s3cret" not in str(server.logs())


def test_a_wrong_sentinel_url_is_explained(pair, tmp_path, cleanup):
    sentinel = Sentinel(tmp_path / "sentinel", pair[0])
    cleanup(sentinel.kill)
    wrong = {
        f"redis://:{Sentinel.PASSWORD}@127.0.0.1:{sentinel.port}": r"write redis\+sentinel://",
        sentinel.url.replace("/features", "/other"): "watches no primary named 'other'",
        sentinel.url + "x": "refused the user or the password",
    }
    for url, message in wrong.items():
        with pytest.raises(SettingsError, match=message):
            Shards(Connection(url), Side.ITEM).heads()
