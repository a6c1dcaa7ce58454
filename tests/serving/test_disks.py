"""Serving goes on, with the same scores, whatever happens to the disks under it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.support.server import Server, run, wait_for
from widerank.errors import RepositoryError
from widerank.ranking.model import Model
from widerank.repository.repository import Repository

APPS = [f"app{number}" for number in range(40)]
CONTEXT = {"user_id": "u17", "device": "phone", "hour": 20}
SHARE_EVERY_FILE = "import widerank.snapshot; widerank.snapshot._LEAST_SHARED = 1"
"""The stored version's files are all small. This has them treated as large ones are."""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def at_start(folder, code):
    """The environment in which every Python process runs `code` first."""
    (folder / "sitecustomize.py").write_text(f"try:\n    {code}\nexcept ImportError:\n    pass\n")
    paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


def rank(server):
    """On a new connection, so that any worker may answer."""
    body = {"context": CONTEXT, "candidates": [*APPS, {"id": "new", "category": "games"}]}
    answer = server.http.post("/v1/rank", json=body, headers={"Connection": "close"})
    assert answer.status_code == 200, answer.text
    return answer.json()


def promote_a_copy(server, models):
    shutil.copytree(models / "1", models / "2")
    Repository(models).reroute(lambda routing: routing.promoted(2))
    wait_for(lambda: server.metric("widerank_model_info", version="2") == 2, timeout=15)


def overwrite(models, change):
    """In place, as `cp -r` does."""
    for path in (models / "1").rglob("*"):
        if path.suffix in (".npy", ".bin", ".onnx"):
            path.write_bytes(change(path.read_bytes()))


def blocks(pid):
    """The name and inode of each block of shared memory that a process has mapped."""
    lines = map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {(line[5], line[4]) for line in lines if line[5:] and "memfd:widerank" in line[5]}


@pytest.mark.parametrize("workers", [1, 2])
def test_copying_over_a_served_version_changes_no_score(serve, own_models, tmp_path, workers):
    env = at_start(tmp_path, SHARE_EVERY_FILE) if workers > 1 else None
    server = serve(own_models, "--workers", workers, env=env)
    wait_for(lambda: len(server.workers()) == workers)
    expected = rank(server)["items"]

    for change in (lambda old: bytes(len(old)), lambda old: b""):
        overwrite(own_models, change)
        assert all(rank(server)["items"] == expected for _ in range(10))
    assert len(server.workers()) == workers


def test_copying_over_a_rankers_version_changes_no_score(own_models):
    program = f"""
import pathlib, sys, widerank
ranker = widerank.Ranker.load(sys.argv[1])
expected = ranker.rank({CONTEXT}, {APPS}).items
for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    path.write_bytes(b"")
assert ranker.rank({CONTEXT}, {APPS}).items == expected
"""
    assert subprocess.run([sys.executable, "-c", program, own_models]).returncode == 0


@pytest.mark.parametrize("least_shared", [1, 1 << 30])
def test_weights_that_change_after_they_were_verified_are_refused(
    own_models, monkeypatch, least_shared
):
    monkeypatch.setattr("widerank.snapshot._LEAST_SHARED", least_shared)
    version = Repository(own_models).open()
    overwrite(own_models, bytes)
    assert Model(version).precision == "int8"

    for path in (version.graphs / "weights").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RepositoryError, match="changed while it was being loaded"):
        Model(version)


@linux_only
def test_workers_share_one_copy_and_need_no_temporary_folder(serve, own_models, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = at_start(tmp_path, SHARE_EVERY_FILE) | {"TMPDIR": str(temporary)}
    server = serve(own_models, "--workers", 2, env=env)
    wait_for(lambda: len(server.workers()) == 2)
    shutil.rmtree(temporary)
    expected = [rank(server)["items"] for _ in range(10)]
    wait_for(lambda: server.metric("widerank_request_seconds_count") == 10)

    psutil.Process(server.workers()[0]).kill()
    wait_for(lambda: len(server.workers()) == 3, timeout=20)
    promote_a_copy(server, own_models)

    assert [rank(server)["items"] for _ in range(10)] == expected
    wait_for(lambda: server.metric("widerank_request_seconds_count") == 20)
    assert server.metric("widerank_requests_total", outcome="ok") == 20
    assert server.metric("widerank_model_info") == 2
    first, second = map(blocks, server.workers()[1:])
    common = [name for name, _ in first & second]
    assert any(name.endswith("-int8") for name in common)
    checksums = Repository(own_models).open().manifest.checksums
    assert f"/memfd:widerank-{checksums['tables/user/codes.npy']}" in common
    assert max(Counter(name for name, _ in first | second if "metrics" not in name).values()) == 1


@linux_only
def test_a_promote_works_while_the_temporary_folder_is_full(own_models, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    mount = 'mount -t tmpfs -o size=16m none "$TMPDIR" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    env = {"TMPDIR": str(temporary)}
    probe = [*wrapper, "true"]
    if not shutil.which("unshare") or subprocess.run(probe, env=os.environ | env).returncode:
        pytest.skip("cannot mount a tmpfs")
    server = Server(tmp_path, own_models, "--workers", 2, env=env, wrapper=wrapper)
    try:
        wait_for(lambda: len(server.workers()) == 2)
        expected = rank(server)["items"]
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{server.process.pid}/root{temporary}/filler").write_bytes(bytes(17 << 20))
        promote_a_copy(server, own_models)
        assert all(rank(server)["items"] == expected for _ in range(10))
        assert len(server.workers()) == 2
    finally:
        server.stop()


@pytest.mark.parametrize(("error", "workers"), [("ENOLCK", 1), ("ENOSYS", 2)])
def test_a_mount_without_flock_serves(serve, own_models, tmp_path, error, workers):
    refuse = f"""import errno, fcntl
    def flock(*_): raise OSError(errno.{error}, "no locks here")
    fcntl.flock = flock"""
    server = serve(own_models, "--workers", workers, env=at_start(tmp_path, refuse))
    assert len(rank(server)["items"]) == 41


@pytest.mark.parametrize("content", ["", '{"live": 1, "hist'])
def test_the_remedy_for_a_damaged_routing_file_works(own_models, content):
    models = own_models.rename(own_models.with_name("my models"))
    (models / "routing.json").write_text(content)
    refused = run("serve", models, "--port", 0, timeout=30)
    assert refused.returncode == 1
    assert "wide-deep" in run("models", "list", models).stdout
    assert run("models", "promote", models).returncode == 1

    remedy = shlex.split(refused.stderr.split("`")[1].replace("VERSION", "1"))
    assert remedy[0] == "widerank"
    assert run(*remedy[1:]).returncode == 0
    assert Repository(models).live() == 1
    assert (models / "routing.json.damaged").read_text() == content


def test_a_repository_that_vanishes_is_reported_as_missing(serve, own_models):
    server = serve(own_models)
    own_models.rename(own_models.with_name("moved"))
    (refusal,) = wait_for(lambda: server.http.get("/v1/model").json().get("refused"))
    assert "routing.json is missing" in refusal["reason"]
    assert server.rank(["app1"])["scored"] == 1
