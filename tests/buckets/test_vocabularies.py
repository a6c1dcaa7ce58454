import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.harness.s3 import environment
from tests.support.redis_servers import Deployment
from widerank.paths import location
from widerank.repository.repository import Repository
from widerank.repository.storage.mirror import Mirror
from widerank.store import vocabularies
from widerank.store.connection import Connection
from widerank.store.vocabularies import VocabularyCache

KEYS = "widerank:vocabulary:*"


@pytest.fixture
def redis(tmp_path):
    deployment = Deployment(tmp_path / "redis")
    yield deployment
    deployment.kill()


@pytest.fixture
def start(stored, redis, relay, tmp_path, monkeypatch):
    """Opens a version as a new replica does. Files take several chunks."""
    monkeypatch.setattr(vocabularies, "_CHUNK", 512)
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)

    def opened(number=1):
        cache = VocabularyCache(Connection(redis.url))
        mirror = Mirror(location(stored), tmp_path / uuid.uuid4().hex, cache.fill)
        assert mirror.refresh(now=True) is None
        return Repository(stored, mirror).open(number)

    return opened


def reads(relay):
    """Of vocabulary files, since this was last called."""
    found = [line for line in relay.requests if "/vocabularies/" in line or "/ids/" in line]
    relay.requests.clear()
    return found


def test_replicas_that_start_together_download_each_file_once(start, redis, relay):
    with ThreadPoolExecutor(3) as pool:
        version, *_ = pool.map(start, [1, 1, 1])
    names = [name for name in version.manifest.checksums if "vocab" in name or "/ids/" in name]
    checksums = {version.manifest.checksums[name] for name in names}
    assert len(reads(relay)) == len(checksums) > 20
    assert {key.decode().rpartition(":")[2] for key in redis.keys(KEYS)} == checksums


def test_a_new_version_moves_no_vocabulary_that_is_unchanged(start, stored, relay):
    start()
    number = add_variant(stored, 1)
    reads(relay)
    start(number)
    assert not reads(relay)


def test_a_tampered_or_partial_copy_is_not_used_and_is_rewritten(start, redis, relay):
    start()
    first = reads(relay)
    for place, (key, client) in enumerate(redis.keys(KEYS).items()):
        if place % 2:
            client.hdel(key, 0)
        else:
            client.hset(key, 0, client.hget(key, 0)[::-1])
    start()
    assert len(reads(relay)) >= len(first)
    start()
    assert not reads(relay)


def test_a_file_over_the_limit_comes_from_the_bucket(start, relay, monkeypatch):
    monkeypatch.setattr(vocabularies, "_LARGEST", 2000)
    folder = start().folder
    reads(relay)
    start()
    sizes = [(folder / line.partition("/1/")[2]).stat().st_size for line in reads(relay)]
    assert min(sizes) > 2000


def test_without_redis_files_come_from_the_bucket(start, redis):
    redis.kill()
    assert start().number == 1


def test_copies_expire_unless_renewed_and_deleted_ones_are_not_put_back(start, redis):
    manifest = start().manifest
    for key, client in redis.keys(KEYS).items():
        assert client.ttl(key) > 0
        client.expire(key, 100)
    VocabularyCache(Connection(redis.url)).renew([manifest])
    assert all(client.ttl(key) > 100 for key, client in redis.keys(KEYS).items())
    redis.flush()
    VocabularyCache(Connection(redis.url)).renew([manifest])
    assert not redis.keys(KEYS)


def test_a_server_reads_vocabularies_from_redis(start, stored, redis, relay, serve, ranker):
    start()
    reads(relay)
    server = serve(stored, "--redis-url", redis.url, env=environment(relay.url))
    assert not reads(relay)
    assert server.metric("widerank_store_lookups_total", kind="vocabulary", result="hit") > 20
    expected = ranker.rank({"user_id": "u1"}, ["app1"]).items[0].score
    assert server.rank(["app1"], {"user_id": "u1"})["items"][0]["score"] == pytest.approx(expected)
