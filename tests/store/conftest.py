import pytest

from tests.support.redis_servers import Deployment
from tests.support.server import Server


@pytest.fixture(scope="session", params=[1, 3], ids=["single", "cluster"])
def deployment(request, tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("redis"), request.param)
    yield deployment
    deployment.kill()


@pytest.fixture(scope="session")
def replicas(deployment, models, tmp_path_factory):
    """Two servers on one Redis. Tests share them, and so each uses ids of its own."""
    options = ("--redis-url", deployment.url, "--collect", "mood")
    servers = [Server(tmp_path_factory.mktemp("replica"), models, *options) for _ in range(2)]
    yield servers
    for server in servers:
        server.stop()


@pytest.fixture
def own_redis(tmp_path):
    deployment = Deployment(tmp_path / "redis")
    yield deployment
    deployment.kill()


@pytest.fixture(scope="session")
def ranks_as(ranker):
    """Whether a server scores an item for a user as it would with these values in the request."""

    def check(server, item_id, item, user_id="u0", user=None, degraded=()):
        context = {"user_id": user_id, "device": "phone"}
        answer = server.rank([item_id], context)
        expected = ranker.rank(context | (user or {}), [{"id": item_id, **item}]).items[0].score
        same = answer["items"][0]["score"] == pytest.approx(expected, abs=1e-6)
        return same and answer["degraded"] == list(degraded)

    return check
