"""Forgetting a user in a repository that is in a bucket."""

import shutil
import tempfile

from tests.support.forgotten import keys_with
from tests.support.redis_servers import Deployment
from tests.support.server import run, wait_for
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank_export.release.destination import checkpoint_folder


def test_servers_move_to_the_copy_and_redis_keeps_no_vocabulary(stored, serve, tmp_path, request):
    request.addfinalizer((redis := Deployment(tmp_path / "redis")).kill)
    cached, alone = serve(stored, "--redis-url", redis.url), serve(stored, "--log-dir", tmp_path)
    assert keys_with(redis, "u317")

    result = run("forget", "u317", "--models", stored, "--redis-url", redis.url)

    assert f"widerank models prune {stored} 1" in result.stdout, result.stderr
    repository = Repository(stored)
    assert "u317" in repository.forgotten()
    assert "u317" not in set(repository.open().tables[Side.USER].ids.tokens)
    for server in (cached, alone):
        wait_for(lambda at=server: at.rank(["app1"])["version"] == 2)
    assert keys_with(redis, "u317") == []
    repository.reroute(lambda routing: routing.promoted(1))
    wait_for(lambda: any("1 is live, and holds users" in x["message"] for x in alone.logs()))


def test_a_killed_upload_and_a_checkpoint_go_too(stored, bucket, models, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    repository = Repository(stored)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (checkpoint := checkpoint_folder(repository) / ".checkpoint-run.npz").touch()
    with repository.draft() as draft:
        repository.stage(shutil.copytree(models / "1", draft, dirs_exist_ok=True))
    assert bucket.objects("models/2")

    assert "version 3 is now live" in run("forget", "u317", "--models", stored).stdout

    assert not bucket.objects("models/2")
    assert not checkpoint.exists()
