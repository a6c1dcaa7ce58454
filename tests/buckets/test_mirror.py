import shutil
import stat

import pytest

from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.harness.s3 import environment
from tests.support.server import run, wait_for
from widerank.paths import location
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.storage.mirror import Mirror


class Follower:
    """A repository as a worker sees it."""

    def __init__(self, url, folder, relay, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", relay.url)
            self.mirror = Mirror(location(url), folder)
        self.repository = Repository(url, self.mirror)

    def open(self, number=None):
        assert self.mirror.refresh(now=True) is None
        return self.repository.open(number)

    def whole(self):
        assert self.mirror.refresh(now=True) is None
        return sorted(int(path.parent.name) for path in self.mirror.root.glob("*/graphs"))


@pytest.fixture
def follower(stored, tmp_path, relay, monkeypatch):
    return Follower(stored, tmp_path / "mirror", relay, monkeypatch)


def downloads(relay, number):
    names = (line.partition(f"/models/{number}/")[2] for line in relay.requests)
    return sorted(name for name in names if name and name != "manifest.json")


def promote(url, number):
    Repository(url).reroute(lambda routing: routing.promoted(number))


def test_only_the_files_that_changed_are_downloaded(follower, stored, relay):
    follower.open()
    promote(stored, add_variant(stored, 1))
    assert follower.open().number == 2
    assert downloads(relay, 2) == ["crosses/0/weights.npy"]
    assert stat.S_IMODE(follower.mirror.root.stat().st_mode) == 0o700


def test_a_damaged_file_in_the_mirror_is_fetched_again(follower, relay):
    (follower.open().folder / "tables/item/codes.npy").write_bytes(b"half")
    relay.requests.clear()
    follower.open()
    assert downloads(relay, 1) == ["tables/item/codes.npy"]


def test_it_keeps_what_is_routed_open_or_next_in_a_rollback(follower, stored):
    opened = follower.open()
    for shift in (1, 2, 3):
        promote(stored, add_variant(stored, shift))
        follower.open()
    assert follower.whole() == [1, 3, 4]
    assert Repository(stored).remove(1) is None
    assert follower.whole() == [1, 3, 4]
    del opened
    assert follower.whole() == [3, 4]
    assert follower.repository.versions() == [2, 3, 4]
    assert list(follower.repository.pruned_specs()) == [1]


def test_a_routing_that_is_damaged_or_gone_is_not_copied(follower, bucket):
    follower.open()
    bucket.swap("models/routing.json", bucket.read("models/routing.json"), b"{")
    assert "routing.json" in follower.mirror.refresh(now=True)
    bucket.delete(["models/routing.json"])
    assert "has no live version" in follower.mirror.refresh(now=True)
    assert follower.repository.open().number == 1


def test_a_repository_that_is_made_afresh_is_not_served_from_old_copies(
    follower, upload, own_models
):
    follower.open()
    add_variant(own_models, 1)
    shutil.rmtree(own_models / "1")
    (own_models / "2").rename(own_models / "1")
    upload(own_models, "models")
    assert follower.open().manifest == Repository(own_models).manifest(1)


def test_all_workers_together_read_the_routing_once_a_second(stored, tmp_path, relay, monkeypatch):
    workers = [Follower(stored, tmp_path, relay, monkeypatch) for _ in range(4)]
    monkeypatch.setattr("time.time", lambda: now)
    now = 1000.0
    workers[0].open()
    relay.requests.clear()
    for _ in range(12):
        now += 0.25
        for worker in workers:
            worker.mirror.refresh()
    assert [line.rpartition("/")[2] for line in relay.requests] == ["routing.json"] * 3


def test_a_server_restarts_from_its_mirror_while_the_bucket_is_down(stored, relay, serve, tmp_path):
    options, env = ("--mirror-dir", tmp_path / "mirror"), environment(relay.url)
    server = serve(stored, *options, env=env)
    expected = server.rank(["app1"])["items"]
    # The outage begins after the routing has been read, and before the new version has come.
    relay.is_down = lambda request: "/2/crosses/" in request
    promote(stored, add_variant(stored, 1))
    wait_for(lambda: server.metric("widerank_rollout_refusals"))
    assert not server.metric("widerank_rollout_routing", state="refused")
    relay.cut()
    server.stop()
    server = serve(stored, *options, env=env)
    assert server.rank(["app1"])["items"] == expected
    relay.mend()
    wait_for(lambda: server.rank(["app1"])["version"] == 2)
    wait_for(lambda: not server.metric("widerank_rollout_refusals"))


def test_a_version_is_refused_until_its_copy_in_the_bucket_is_whole(
    stored, bucket, serve, tmp_path
):
    (tmp_path / "tmp").mkdir()
    server = serve(stored, env={"TMPDIR": str(tmp_path / "tmp")})
    name = f"models/{add_variant(stored, 1)}/crosses/0/weights.npy"
    whole = bucket.read(name)
    damaged = bucket.swap(name, whole, whole.content[:-1] + b"\x7f")
    Repository(stored).reroute(lambda _: Routing(2))
    [refusal] = wait_for(lambda: server.http.get("/v1/model").json()["refused"])
    assert refusal["reason"].startswith(f"{stored}/2/crosses/0/weights.npy does not match")
    assert server.rank(["app1"])["version"] == 1
    bucket.swap(name, damaged, whole.content)
    wait_for(lambda: server.rank(["app1"])["version"] == 2)
    assert list((tmp_path / "tmp").rglob("manifest.json"))
    server.stop()
    assert not list((tmp_path / "tmp").rglob("manifest.json"))


def test_a_server_with_no_mirror_says_why_it_cannot_start(url):
    result = run("serve", f"{url}/nothing", "--port", 0)
    assert result.stderr.startswith(f"error: {url}/nothing has no live version")
