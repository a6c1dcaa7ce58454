import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from loadtest.benchmarks.fleet_versions import add_variant
from tests.support.server import run
from widerank import Ranker
from widerank.commands.models import app
from widerank.errors import InputError, RepositoryError
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, Routing
from widerank.store.schema import Schema


@pytest.fixture
def repository(own_models):
    """Versions 1 to 5, of which 1 is live."""
    for number in range(2, 6):
        shutil.copytree(own_models / "1", own_models / str(number))
    return Repository(own_models)


@pytest.fixture
def command(repository):
    def invoke(name, *arguments):
        line = [name, str(repository.root), *map(str, arguments)]
        return CliRunner().invoke(app, line, catch_exceptions=False).output

    return invoke


def test_rollback_walks_back_through_what_was_live(repository, command):
    command("promote", 3)
    command("promote")
    assert repository.live() == 5
    assert command("rollback") == "Version 3 is live.\n"
    assert command("rollback") == "Version 1 is live.\n"
    with pytest.raises(RepositoryError, match="promote"):
        command("rollback")


def test_promoting_ends_a_canary_or_shadow_of_the_same_version(repository, command):
    command("canary", 2, "--share", 0.25)
    command("shadow", 3)
    assert repository.routing() == Routing(1, canary=Canary(2, 0.25), shadow=3)
    assert "canary 25%" in command("list")
    command("promote")
    assert repository.routing() == Routing(2, (1,), shadow=3)
    command("shadow", "--off")
    assert repository.routing() == Routing(2, (1,))


@pytest.mark.parametrize(
    "line",
    [("canary",), ("canary", 1), ("canary", 2, "--share", 5), ("shadow", 2, "--off")],
)
def test_a_senseless_request_changes_nothing(repository, command, line):
    with pytest.raises(InputError):
        command(*line)
    assert repository.routing() == Routing(1)


@pytest.mark.parametrize("name", ["promote", "canary", "shadow"])
def test_a_missing_or_corrupt_version_is_not_routed_to(repository, command, name):
    (repository.root / "2/tables/item/codes.npy").write_bytes(b"half")
    for number, message in ((2, "checksum"), (9, "has no version 9")):
        with pytest.raises(RepositoryError, match=message):
            command(name, number)
    assert repository.routing() == Routing(1)


def test_list_shows_an_unreadable_version_too(repository):
    (repository.root / "2/manifest.json").unlink()
    listed = json.loads(run("models", "list", repository.root, "--json").stdout)
    assert [version["roles"] for version in listed] == [["live"], [], [], [], []]
    assert listed[0]["metrics"]["auc"] > 0.5
    assert "cannot read" in listed[1]["error"]


def test_an_unknown_value_in_a_manifest_may_be_a_newer_releases(repository):
    path = repository.root / "2/manifest.json"
    text = path.read_text()
    path.write_text(text.replace('"category"', '"hologram"'))
    with pytest.raises(RepositoryError, match=r"hologram.*a newer widerank may have written it"):
        repository.open(2)
    path.write_text(text[:100])
    with pytest.raises(RepositoryError, match=r"\); copy the version again"):
        repository.open(2)


def test_list_warns_of_a_routed_version_that_is_missing(repository):
    (repository.root / "1").rename(repository.root / "moved")
    assert "the live version, 1, is missing" in run("models", "list", repository.root).stderr


def test_a_version_that_may_not_be_read_is_not_called_damaged(repository, monkeypatch):
    def refuse(path):  # File modes would not stop root.
        raise PermissionError(path)

    monkeypatch.setattr(type(repository.root), "read_bytes", refuse)
    with pytest.raises(RepositoryError, match="needs permission"):
        repository.open(1)


def test_prune_spares_what_is_routed_open_or_next_in_a_rollback(repository, command):
    command("promote", 2)
    command("canary", 3)
    opened = repository.open(4)
    assert "has it open" in command("prune", "--keep", 0)
    assert repository.versions() == [1, 2, 3, 4]
    with pytest.raises(RepositoryError, match="in use"):
        command("prune", 2)
    del opened
    command("prune", 1, 4)
    assert repository.versions() == [2, 3]
    assert repository.routing().history == ()


def test_prune_keeps_the_newest_and_no_number_is_given_twice(repository, command):
    command("prune")
    assert repository.versions() == [1, 3, 4, 5]
    command("prune", "--keep", 0)
    assert add_variant(repository.root, 0) == 6


def test_prune_removes_a_folder_without_a_manifest_only_by_name(repository, command):
    (data := repository.root / "2024").mkdir()
    (data / "clicks.csv").write_text("click")
    assert "Kept version 2024: it has no manifest.json" in command("prune", "--keep", 0)
    assert (data / "clicks.csv").exists()
    assert command("prune", 2024) == "Removed version 2024.\n"


def teach(repository, number, name):
    """Rename the feature `device` in one version."""
    path = repository.folder(number) / "manifest.json"
    path.write_text(path.read_text().replace('"device"', f'"{name}"'))


def test_names_that_only_a_pruned_version_knew_stay_accepted(repository, command, serve):
    teach(repository, 2, "screen")
    teach(repository, 3, "gadget")
    command("prune", "--keep", 0)
    assert repository.versions() == [1]
    context = {"user_id": "u1", "screen": "tv", "gadget": "tv"}
    assert Ranker.load(repository.root).rank(context, ["app1"]).scored == 1
    assert Schema.of(repository).records(Side.USER, [{"id": "u1", "screen": "tv"}])
    server = serve(repository.root)
    for extra, status in (({}, 200), ({"colour": "red"}, 422)):
        body = {"context": context | extra, "candidates": ["app1"]}
        assert server.http.post("/v1/rank", json=body).status_code == status
    assert list(repository.pruned_specs()) == [2, 3, 5]  # 5 knew all that 4 did.


def test_stored_names_of_pruned_versions_are_read(repository):
    feature = '{"name": "screen", "kind": "category", "side": "impression"}'
    (repository.root / "pruned.json").write_text(
        f'{{"9": {{"features": [{feature}], "label": "y"}}}}'
    )
    assert "screen" in repository.feature_names()


def test_nothing_is_pruned_while_the_kept_names_are_unreadable(repository, command):
    (repository.root / "pruned.json").write_text("{")
    with pytest.raises(RepositoryError, match=r"pruned\.json"):
        command("prune", 2)
    assert 2 in repository.versions()
    assert "device" in repository.feature_names()


def test_only_the_drafts_of_killed_commands_are_swept(repository, command):
    script = (
        "import sys, pathlib, widerank.repository.repository as r\n"
        "with r.Repository(pathlib.Path(sys.argv[1])).draft() as draft:\n"
        "    print(draft.name, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, repository.root], **pipes) as process:
        draft = repository.root / process.stdout.readline().strip()
        command("prune")
        assert draft.is_dir()
        process.kill()
    command("prune")
    assert not list(repository.root.glob(".draft-*"))


def test_concurrent_changes_are_all_kept(own_models):
    repository = Repository(own_models)

    def release(_):
        number = add_variant(own_models, 0)
        repository.reroute(lambda routing: routing.promoted(number))
        return number

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(release, range(6))) == list(range(2, 8))
    routing = repository.routing()
    assert sorted([*routing.history, routing.live]) == list(range(1, 8))


def test_a_larger_canary_keeps_its_users():
    users = [f"u{n}" for n in range(10_000)]
    few, many = (set(filter(Canary(2, share).takes, users)) for share in (0.1, 0.3))
    assert few < many
    assert (len(few), len(many)) == pytest.approx((1000, 3000), rel=0.1)
    assert all(map(Canary(2, 1).takes, users))
