import numpy as np
import pytest

from loadtest.benchmarks.fleet_versions import add_users, extra_user
from widerank import Ranker
from widerank.features import vocabulary
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Side
from widerank.features.values import id_token
from widerank.repository.repository import Repository
from widerank.store import cache
from widerank.store.connection import Connection

KEYS = "widerank:vocabulary:*"


@pytest.fixture
def hold(deployment, models, monkeypatch):
    """Index a freshly opened version through Redis, in several chunks, and check its users."""
    monkeypatch.setattr(cache, "_CHUNK", 512)

    def held():
        version, store = Repository(models).open(), cache.Vocabularies(Connection(deployment.url))
        store.hold(version, reachable=True)
        ids = version.tables[Side.USER].ids
        assert ids.held
        codes = ids.codes([*ids.tokens, "stranger"], id_token)
        assert codes.tolist() == [*range(FIRST_KNOWN, ids.size), UNKNOWN]
        return version, store

    return held


def test_a_tampered_copy_changes_no_code_and_is_rewritten(deployment, hold):
    hold()
    whole = {key: client.hgetall(key) for key, client in deployment.keys(KEYS).items()}
    for key, client in deployment.keys(KEYS).items():
        client.hset(key, mapping={field: chunk[::-1] for field, chunk in whole[key].items()})
    hold()
    for key, client in deployment.keys(KEYS).items():
        assert client.hget(key, 0) != whole[key][b"0"][::-1]


def test_copies_expire_unless_a_version_renews_them(own_redis, models):
    version, store = Repository(models).open(), cache.Vocabularies(Connection(own_redis.url))
    store.hold(version, reachable=True)
    keys = own_redis.keys(KEYS)
    assert keys
    assert all(client.ttl(key) > 0 for key, client in keys.items())
    own_redis.flush()
    store.renew()
    assert own_redis.keys(KEYS).keys() == keys.keys()
    own_redis.flush()
    del version
    store.renew()
    assert not own_redis.keys(KEYS)


def test_a_large_vocabulary_is_searched_in_its_files(own_models, ranker, monkeypatch):
    monkeypatch.setattr(vocabulary, "HELD_WHOLE", 1000)
    monkeypatch.setattr(vocabulary, "CACHED", 50)
    large = Ranker.load(own_models, add_users(own_models, 5000))
    ids = large.engine.version.tables[Side.USER].ids
    assert not ids.held
    for _ in range(2):
        assert (ids.codes(list(ids.tokens), id_token) == np.arange(FIRST_KNOWN, ids.size)).all()
    for user, twin in ((extra_user(7), ids.tokens[7]), ("stranger", "another")):
        expected = ranker.rank({"user_id": twin}, ["app1"]).items
        assert large.rank({"user_id": user}, ["app1"]).items == expected
