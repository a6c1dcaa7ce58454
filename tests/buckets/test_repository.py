import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.harness.s3 import BUCKET, KEY_ID, READER, SECRET, environment
from tests.support.server import run
from widerank import Ranker
from widerank.buckets import Bucket
from widerank.commands.models import app
from widerank.errors import BucketError, RepositoryError
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.storage import bucket as bucket_storage
from widerank.repository.storage import lease


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def overwrite(bucket, name, content):
    assert bucket.swap(name, bucket.read(name), content)


def test_a_folder_copied_to_a_bucket_ranks_as_it_did(stored, ranker):
    request = {"user_id": "u1"}, ["app1", "app2", "app3"]
    assert Ranker.load(stored).rank(*request).items == ranker.rank(*request).items


def test_every_models_command_works_on_a_bucket(stored, bucket, url):
    assert [add_variant(stored, shift) for shift in (1, 2)] == [2, 3]
    repository = Repository(stored)
    command("canary", stored, 2, "--share", 0.5)
    command("shadow", stored, 3)
    assert "canary 50%" in command("list", stored)
    assert command("promote", stored) == "Version 2 is live.\n"
    overwrite(bucket, "policy.toml", b'rules = [{filter = "price < 5"}]')
    assert command("policy", stored, f"{url}/policy.toml") == "Policy 1 is live.\n"
    assert command("rollback", stored) == "Version 1 is live.\n"
    assert repository.routing() == Routing(1, shadow=3, policy=1)
    assert "Removed version 2" in command("prune", stored, "--keep", 0)
    assert repository.versions() == [1, 3]
    assert not bucket.objects("models/2")
    assert list(repository.pruned_specs()) == [2]


def test_a_damaged_version_is_not_routed_to(stored, bucket):
    shutil.rmtree(Repository(stored).folder(add_variant(stored, 1)))  # The uploader's own copy.
    overwrite(bucket, "models/2/tables/item/codes.npy", b"half")
    with pytest.raises(RepositoryError, match=f"{stored}/2/tables/item/codes.npy does not match"):
        command("promote", stored, 2)
    assert Repository(stored).live() == 1


def test_a_damaged_routing_is_repaired_and_kept(stored, bucket):
    overwrite(bucket, "models/routing.json", b"{")
    command("promote", stored, 1)
    assert Repository(stored).live() == 1
    assert bucket.read("models/routing.json.damaged").content == b"{"


def test_writers_on_several_hosts_lose_no_version(stored, monkeypatch):
    class Unshared(dict):
        def setdefault(self, _, value):
            return value

    monkeypatch.setattr(bucket_storage, "_leases", Unshared())

    def release(shift):
        number = add_variant(stored, shift)
        Repository(stored).reroute(lambda routing: routing.promoted(number))
        return number

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(release, range(4))) == [2, 3, 4, 5]
    routing = Repository(stored).routing()
    assert sorted([*routing.history, routing.live]) == [1, 2, 3, 4, 5]


def test_a_killed_upload_is_no_version_and_its_lock_expires(stored, bucket, models, monkeypatch):
    script = (
        "import shutil, sys, widerank.repository.repository as r\n"
        "repository = r.Repository(sys.argv[1])\n"
        "with repository.draft() as draft, repository.lock():\n"
        "    repository.stage(shutil.copytree(sys.argv[2], draft, dirs_exist_ok=True))\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, stored, models / "1"], **pipes) as process:
        assert process.stdout.readline()
        process.kill()
    repository = Repository(stored)
    assert repository.versions() == [1]
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0.3)
    with pytest.raises(RepositoryError, match="has no version 2"):
        command("promote", stored, 2)
    assert add_variant(stored, 1) == 3
    assert bucket.objects("models/2")  # For all that is known, it is still being uploaded.
    monkeypatch.setattr(bucket_storage, "_ABANDONED", timedelta(seconds=-5))
    repository.sweep()
    assert not bucket.objects("models/2")
    assert repository.versions() == [1, 3]


def test_numbered_folders_of_other_data_are_never_touched(stored, bucket, monkeypatch):
    names = ["models/2/clicks.csv", "models/2024/01/clicks.csv"]
    for name in names:
        overwrite(bucket, name, b"click")
    monkeypatch.setattr(bucket_storage, "_ABANDONED", timedelta(seconds=-5))
    assert add_variant(stored, 1) == 3
    command("prune", stored, "--keep", 0)
    Repository(stored).sweep_all()
    assert [bucket.size(name) for name in names] == [5, 5]
    assert not bucket.objects("models/3")


def test_an_upload_that_is_swept_while_it_runs_still_makes_a_whole_version(stored, bucket, models):
    repository = Repository(stored)
    with repository.draft() as draft:
        repository.stage(shutil.copytree(models / "1", draft, dirs_exist_ok=True))
        Repository(stored).sweep_all()
        assert not bucket.objects("models/2")
        assert repository.add(draft) == 2
    first, second = ({x.name[9:] for x in bucket.objects(f"models/{n}")} for n in (1, 2))
    assert first == second


def test_a_writer_that_stalled_past_its_lease_changes_nothing(stored, monkeypatch):
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 0.3)
    stalled = Repository(stored)
    monkeypatch.setattr(bucket_storage, "_leases", {})

    def slowly(routing):
        Repository(stored).reroute(lambda _: Routing(7))
        return Routing(8)

    with pytest.raises(BucketError, match="another took over"):
        stalled.reroute(slowly)
    assert stalled.routing() == Routing(7)


def test_a_lease_that_is_renewed_is_not_taken_over(bucket, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lease, "_EXPIRY_SECONDS", 1)
    taken = threading.Event()

    def take():
        with lease.Lease(Bucket(bucket.root)):
            taken.set()

    with ThreadPoolExecutor(1) as pool, lease.Lease(bucket):
        pool.submit(take)
        assert not taken.wait(1.6)
    assert taken.is_set()


def test_an_edit_that_takes_no_lock_is_not_overwritten(stored, bucket):
    def meanwhile(routing):
        overwrite(bucket, "models/routing.json", b'{"live": 7}')
        return Routing(8)

    with pytest.raises(BucketError, match="changed meanwhile"):
        Repository(stored).reroute(meanwhile)
    assert Repository(stored).live() == 7


def test_a_write_that_is_sent_twice_counts_as_written(bucket):
    assert bucket.swap("file", None, b"first") == bucket.swap("file", None, b"first")
    assert bucket.swap("file", None, b"second") is None


def test_a_store_that_ignores_conditions_is_refused(bucket, monkeypatch):
    swap = Bucket.swap
    monkeypatch.setattr(Bucket, "swap", lambda b, name, _, new: swap(b, name, b.read(name), new))
    with pytest.raises(BucketError, match="ignores conditional writes"), lease.Lease(bucket):
        pass


def test_a_manifest_cannot_name_a_file_outside_its_version(stored, bucket):
    manifest = bucket.read("models/1/manifest.json").content
    overwrite(bucket, "models/1/manifest.json", manifest.replace(b'"report.html"', b'"../../x"'))
    with pytest.raises(RepositoryError, match="outside the version"):
        Repository(stored).open()


@pytest.mark.parametrize(
    ("line", "env", "cause"),
    [
        ("list {url}", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}x"}, "403 SignatureDoesNotMatch"),
        ("list {url}", {"AWS_ACCESS_KEY_ID": f"{KEY_ID}X"}, "403 InvalidAccessKeyId"),
        ("rollback {url}", READER, "cannot write"),
        ("list s3://no-such-bucket/models", {}, "does not exist"),
        (f"list s3://{KEY_ID}:{SECRET}@{BUCKET}/models", {}, "no user, port or query"),
        (f"list s3://{BUCKET}/models?X-Amz-Signature={SECRET}", {}, "no user, port or query"),
    ],
)
def test_an_error_names_its_cause_and_no_credential(stored, monkeypatch, line, env, cause):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Exception, match=cause) as raised:
        command(*line.format(url=stored).split())
    assert not any(word in str(raised.value) for word in (KEY_ID, SECRET, *READER.values()))
    assert raised.value.__cause__ is None


def test_an_outage_is_not_taken_for_an_empty_repository(stored, relay):
    relay.cut()
    result = run("models", "list", stored, env=environment(relay.url))
    assert result.stderr.startswith(f"error: cannot list {stored}: the store cannot be reached")


def test_only_a_url_needs_the_extra(models):
    script = (
        "import sys; sys.modules['obstore'] = None\n"
        "from widerank import Ranker; from widerank.cli import main\n"
        f"Ranker.load({str(models)!r}); sys.argv[1:] = ['models', 'list', 's3://b/m']; main()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "s3://b/m needs obstore" in result.stderr
    assert "constraints.txt '.[s3]'" in result.stderr
