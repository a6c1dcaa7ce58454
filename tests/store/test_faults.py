import subprocess
from threading import Event

import pytest

from loadtest.benchmarks.fleet_versions import add_variant
from tests.support.redis_servers import PASSWORD, Node, free_port
from tests.support.server import run, wait_for
from widerank import Ranker
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.store.connection import Connection, StoreError
from widerank.store.follower import Refresh
from widerank.store.items import Items
from widerank.store.shards import Shards
from widerank.store.users import Users

ITEM = {"category": "unheard of", "price": 999}
USER = {"age": 90, "installed": ["app3", "app4"]}


@pytest.fixture
def known(replicas, ranks_as):
    """Whether a server ranks with a stored item and a stored user, which both replicas know."""

    def check(server, degraded=()):
        return ranks_as(server, "app20", ITEM, "u20", USER, degraded)

    replicas[0].http.put("/v1/items", json=[{"id": "app20", **ITEM}]).raise_for_status()
    replicas[0].http.put("/v1/users", json=[{"id": "u20", **USER}]).raise_for_status()
    for server in replicas:
        wait_for(lambda server=server: check(server))
    return check


@pytest.mark.parametrize(("fault", "repair"), [("freeze", "thaw"), ("kill", "start")])
def test_an_outage_leaves_the_last_known_values(deployment, replicas, known, fault, repair):
    server = replicas[1]
    getattr(deployment, fault)()
    try:
        cold = server.rank(["app20"], {"user_id": f"first seen in a {fault}"})
        assert cold["degraded"] == ["store"]
        wait_for(lambda: known(server, ["store"]))
        refused = server.http.put("/v1/items", json=[{"id": "unacknowledged", "price": 1}])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert server.http.get("/health/ready").status_code == 200
        assert server.metric("widerank_store_errors_total")
        assert server.metric("widerank_degraded_total", reason="store")
    finally:
        getattr(deployment, repair)()
    for replica in replicas:
        wait_for(lambda replica=replica: known(replica))
    assert PASSWORD[:6] not in str(server.logs()) + refused.text


def test_after_a_flush_what_workers_held_is_put_back_and_other_users_are_marked(
    deployment, replicas, known, ranks_as
):
    connection = Connection(deployment.url)
    users = Shards(connection, Side.USER)
    users.write({"u21": b'{"age":90}', "u22": b'{"age":90}'})
    for server in replicas:  # A write is answered once its worker has caught up.
        server.http.put("/v1/users", json=[]).raise_for_status()
    losses = replicas[0].metric("widerank_store_losses_total", side="item")
    deployment.flush()
    for side, key in ((Side.ITEM, "app20"), (Side.USER, "u20")):
        wait_for(lambda side=side, key=key: Shards(connection, side).read([key])[0][key])
    wait_for(lambda: replicas[0].metric("widerank_store_losses_total", side="item") > losses)
    for server in replicas:
        assert ranks_as(server, "app21", {}, "u21", degraded=["store"])
        assert known(server)
    assert replicas[0].metric("widerank_store_incomplete") == 1

    later = Users(connection, 10_000)
    later.catch_up()
    assert later.may_be_lost("u22", None)

    replicas[0].http.put("/v1/users", json=[{"id": "u21", "age": 90}]).raise_for_status()
    assert ranks_as(replicas[0], "app21", {}, "u21", {"age": 90})
    assert users.unmark()
    for server in replicas:
        wait_for(lambda server=server: ranks_as(server, "app21", {}, "u22"))
    assert replicas[0].metric("widerank_store_incomplete") == 0


def test_live_items_reach_a_later_server_and_its_later_versions(
    deployment, known, own_models, serve
):
    server = serve(own_models, "--redis-url", deployment.url)
    assert known(server)
    number = add_variant(own_models, 0)
    Repository(own_models).reroute(lambda routing: routing.promoted(number))
    wait_for(lambda: server.rank([])["version"] == number)
    assert known(server)


def test_a_server_starts_while_redis_is_away(own_redis, models, serve, ranks_as):
    Shards(Connection(own_redis.url), Side.ITEM).write({"app20": b'{"price":999}'})
    own_redis.kill()
    server = serve(models, "--workers", 2, env={"WIDERANK_REDIS_URL": own_redis.url})
    assert ranks_as(server, "app20", {}, degraded=["store"])
    own_redis.start()
    wait_for(lambda: ranks_as(server, "app20", {"price": 999}))
    wait_for(lambda: server.metric("widerank_store_up") == 2)


def test_a_follower_that_lost_its_place_reads_everything_again(own_redis, models):
    ranker, items = Ranker.load(models), Items(Connection(own_redis.url))
    items.attach(ranker.engine)
    items.shards.write({"kept": b'{"price":1}', "deleted": b'{"price":1}'})
    items.catch_up()
    items.shards.write({"deleted": None, "added": b'{"price":1}'})
    items.shards.write({"kept": b'{"price":2}'})
    ((log, client),) = own_redis.keys("*changes").items()
    client.xtrim(log, 1, approximate=False)
    items.catch_up()
    assert ranker.rank(candidates=["kept", "deleted", "added"]).unknown_ids == ["deleted"]


def test_the_user_cache_is_bounded(own_redis):
    users, done = Users(Connection(own_redis.url), cache_bytes=10_000), Event()
    ids = [f"u{n}" for n in range(500)]
    users.shards.write(dict.fromkeys(ids, b'{"age":1}'))
    users.start()
    users.submit(Refresh(done.set, ids))
    assert done.wait(30)
    users.stop()
    assert 0 < sum(users.cached(key)[1] for key in ids) < 50


def test_a_full_redis_acknowledges_nothing_and_quotes_no_value(own_redis):
    shards = Shards(Connection(own_redis.url), Side.USER)
    own_redis.nodes[0].client.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="maxmemory") as raised:
        shards.write({"private-id": b'{"age":"private"}'})
    assert "private" not in str(raised.value)
    assert not own_redis.keys("*")


def test_a_wrong_password_stops_the_server_and_is_not_shown(own_redis, models):
    url = f"redis://:mistaken@127.0.0.1:{own_redis.nodes[0].port}"
    result = run("serve", models, "--port", 0, "--workers", 1, "--redis-url", url)
    assert result.returncode == 1
    assert "refused the user or the password" in result.stderr
    assert "mistaken" not in result.stderr


def test_tls_comes_from_the_url(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    node = Node(tmp_path, "--tls-port", port, *tls)
    try:
        url = node.url.replace("redis:", "rediss:").replace(f":{node.port}", f":{port}")
        with pytest.raises(StoreError, match="certificate"):
            Shards(Connection(url), Side.ITEM).heads()
        shards = Shards(Connection(f"{url}?ssl_ca_certs={certificate}"), Side.ITEM)
        shards.write({"a": b'{"price":1}'})
        assert shards.read(["a"])[0] == {"a": b'{"price":1}'}
    finally:
        node.kill()
