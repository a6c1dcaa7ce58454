"""Which versions `forget` copies, and what the copies take over."""

import json
import shutil

from msgspec.structs import replace

from tests.support.erasure import APPS, forget
from tests.support.journal import records
from tests.support.server import run, wait_for
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary


def test_every_routed_version_is_copied_and_no_rollback_reaches_an_original(own_models):
    repository = Repository(own_models)
    for number in "234":
        shutil.copytree(own_models / "1", own_models / number)
    routing = {"live": 3, "history": [1, 2], "canary": {"version": 4, "share": 0.1}}
    (own_models / "routing.json").write_text(json.dumps(routing))
    assert "Still holding them: versions 1, 2, 3, 4." in forget("u5", "--models", own_models)
    routing = repository.routing()
    assert (routing.history, routing.canary.version, routing.live) == ((5,), 7, 6)
    assert [repository.manifest(n).copy_of for n in (5, 6, 7)] == [2, 3, 4]
    assert "forgotten" not in run("models", "rollback", own_models).stderr
    assert "version 1 holds forgotten users" in run("models", "promote", own_models, 1).stderr


def test_a_canary_keeps_its_users_through_any_number_of_copies(own_models):
    def drawn():
        return [user for user in range(200) if repository.routing().canary.takes(str(user))]

    repository = Repository(own_models)
    shutil.copytree(own_models / "1", own_models / "2")
    repository.reroute(lambda routing: replace(routing, canary=Canary(2, 0.5)))
    before = drawn()
    for user in ("u5", "u6"):
        forget(user, "--models", own_models)
        assert drawn() == before
    assert (repository.live(), repository.manifest(6).copy_of) == (5, 2)
    assert run("models", "canary", own_models, 6, "--share", 0.8).returncode == 0
    assert set(drawn()) > set(before)


def test_a_copy_is_not_the_newest_version(own_models):
    shutil.copytree(own_models / "1", own_models / "2")
    assert "version 3 is now live" in forget("u5", "--models", own_models)
    assert run("models", "promote", own_models).stdout == "Version 2 is live.\n"


def test_the_originals_can_be_pruned_after_waiting_for_the_server(own_models, serve, tmp_path):
    server = serve(own_models, "--log-dir", tmp_path / "logs")
    assert "has taken it" in forget("u5", "--models", own_models, "--wait", server.url)
    assert server.rank(APPS, {"user_id": "u1"})["version"] == 2
    (line,) = wait_for(lambda: records(tmp_path / "logs", "impressions"))
    assert line["source"]["copy_of"] == 1
    wait_for(lambda: Repository(own_models).remove(1) is None)
