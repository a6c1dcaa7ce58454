"""`widerank forget`, against real versions, servers and Redis."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import polars as pl
import pytest
import torch
from msgspec.structs import replace
from rich.console import Console
from torch import nn
from typer.testing import CliRunner

from tests.support.forgotten import files_with, keys_with
from tests.support.journal import answer, records, write
from tests.support.redis_servers import Deployment
from tests.support.server import run, wait_for
from widerank import Ranker
from widerank.errors import InputError
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Side
from widerank.features.values import id_token
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary
from widerank.signals.subjects import id_keys
from widerank_export import import_model, train
from widerank_export.commands import forget as command
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.erasure.ids import read_ids
from widerank_export.release import run as training

GONE = "gone-user"
APPS = [f"app{number}" for number in range(10)]
QUIET = Console(quiet=True)
OPTIONS = {
    "label": "click",
    "model": "wide-fm-deep",
    "add_signals": ("user_id", "user_id*item_id", "user_id*category", "item_id", "history"),
    "crosses": (("user_id", "category"),),
    "l1": 0.0,
    "hidden": (16,),
    "epochs": 2,
    "precision": "fp32",
    "console": QUIET,
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its log ends an hour ago. The most active user is the one to forget."""
    folder, rows = tmp_path_factory.mktemp("trained"), app_store_log(4000)
    theirs = pl.col("user_id") == rows["user_id"].mode().sort()[0]
    rows.with_columns(
        pl.col("timestamp") + (int(time.time()) - 3600 - rows["timestamp"].max()),
        user_id=pl.when(theirs).then(pl.lit(GONE)).otherwise("user_id"),
    ).write_csv(folder / "log.csv")
    train(folder / "log.csv", folder / "models", **OPTIONS)
    return folder


@pytest.fixture
def site(trained, tmp_path):
    return shutil.copytree(trained / "models", tmp_path / "site")


def forget(*arguments):
    result = CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)
    return result.output


def scores(ranker, user, items=APPS):
    context = {"user_id": user}
    if name := ranker.engine.version.signals and ranker.engine.version.encoder.spec.time:
        context[name] = ranker.engine.version.signals.end
    return {item.id: item.score for item in ranker.rank(context, items).items}


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def their_weights(version, user):
    """The user's row in each table of embeddings, as bytes."""
    code = version.encoder.vocabularies["user_id"].code(user, id_token)
    with np.load(version.folder / "training.npz") as state:
        rows = {name: state[name][code] for name in state if "tables.user.weight" in name}
    assert code >= FIRST_KNOWN
    return code, rows


def check_copy(models, user, others):
    """Version 2 must be version 1 without the user."""
    old, new = (Repository(models).open(number) for number in (1, 2))
    code, rows = their_weights(old, user)
    before, after = all_bytes(old.folder), all_bytes(new.folder)
    vectors = [row.tobytes() for row in rows.values() if row.size > 1]
    assert vectors
    assert all(before.count(vector) > 1 and vector not in after for vector in vectors)
    with np.load(new.folder / "training.npz") as state:
        assert all(np.array_equal(state[name][code], state[name][UNKNOWN]) for name in rows)
    assert new.tables[Side.USER].ids.code(user, id_token) == UNKNOWN
    first, second = (Ranker.load(models, version=number) for number in (1, 2))
    assert scores(first, user) != scores(second, user) == scores(first, "never seen")
    assert all(scores(first, other) == scores(second, other) for other in others)
    return old, new


def test_the_copy_has_nothing_of_them_and_others_score_the_same(site):
    assert "signals/counters/owners.npy" in files_with(site / "1", GONE)
    said = forget(GONE, "--models", site)
    assert "version 2 is now live" in said
    assert f"widerank models prune {site} 1" in said
    assert [name for name in files_with(site, GONE) if not name.startswith("1/")] == []
    others = [
        user for user in Repository(site).open(1).tables[Side.USER].ids.tokens if user != GONE
    ]
    old, new = check_copy(site, GONE, others[:40])
    reports = [(version.folder / "report.html").read_text() for version in (old, new)]
    assert ["When user_id is" in report for report in reports] == [True, False]
    code, _ = their_weights(old, GONE)
    assert (theirs := old.crosses[0].keys >> 32 == code).any()
    assert np.array_equal(new.crosses[0].keys, old.crosses[0].keys[~theirs])
    for part in ("counters", "histories"):
        kept, left = (getattr(version.signals, part).table for version in (old, new))
        assert left.used < kept.used
    assert "2 is now" not in forget(GONE, "--models", site)
    assert Repository(site).versions() == [1, 2]


@pytest.mark.parametrize("start", ["the copy", "the original"])
def test_no_warm_start_on_the_old_log_brings_them_back(trained, site, tmp_path, start):
    forget(GONE, "--models", site)
    if start == "the original":
        Repository(site).reroute(lambda routing: routing.promoted(1))
    users = pl.read_csv(trained / "log.csv").select("user_id").unique()
    users.with_columns(note=pl.lit("x")).write_csv(tmp_path / "users.csv")
    options = OPTIONS | {"epochs": 1, "warm_start": True, "users": tmp_path / "users.csv"}
    version = train(trained / "log.csv", site, **options).version
    assert files_with(version.folder, GONE) == []
    assert len(version.tables[Side.USER].ids.tokens) == len(users) - 1
    assert len(version.encoder.vocabularies["user_id"].tokens) < len(users)


def test_a_user_who_is_forgotten_during_training_is_not_in_its_version(trained, site, monkeypatch):
    fit = training.fit

    def interrupted(*arguments):
        forget(GONE, "--models", site)
        return fit(*arguments)

    monkeypatch.setattr(training, "fit", interrupted)
    version = train(trained / "log.csv", site, **OPTIONS | {"epochs": 1}).version
    assert (version.number, files_with(version.folder, GONE)) == (3, [])


def test_a_version_of_format_1_and_the_user_of_its_reference(own_models):
    forget("u23", "--models", own_models)
    _, new = check_copy(own_models, "u23", ["u0", "u22", "u24", "u230", "u319"])
    assert "u23" not in [reference.context.get("user_id") for reference in new.manifest.references]
    assert all("installed" not in reference.context for reference in new.manifest.references)
    assert Ranker.load(own_models).engine.model.precision == "int8"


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


def test_a_wrong_redis_prefix_changes_nothing(own_models, tmp_path, request):
    request.addfinalizer((redis := Deployment(tmp_path / "redis")).kill)
    assert "held nothing" in forget("u1", "--redis-url", redis.url, "--redis-prefix", "shop:eu")
    with pytest.raises(InputError, match="under the prefix 'widerank', but has under 'shop:eu'"):
        forget("u5", "--redis-url", redis.url, "--models", own_models)
    assert not redis.keys("widerank:*")
    assert not Repository(own_models).forgotten()


def test_a_log_that_cannot_be_searched_fails_the_run_after_the_rest_is_erased(tmp_path):
    write(tmp_path, [answer("r", 10, [7], user=GONE)])
    (tmp_path / "impressions-b.jsonl.zst").write_bytes(b"compressed")
    with pytest.raises(InputError, match=r"1 log file could not be searched, such as .*\.zst"):
        forget(GONE, "--log-dir", tmp_path)
    assert records(tmp_path, "impressions") == []


class Imported(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(8, 200), nn.Embedding(8, 200)

    def forward(self, user_id, item_id):
        return (self.users(user_id) * self.items(item_id)).mean(1).sigmoid()


@pytest.mark.parametrize("ids", ["indices", "a vocabulary"])
def test_an_imported_model(tmp_path, ids):
    """In the vocabulary, two users share a row. It stays for the one who is not forgotten."""
    names = [*range(1, 8)] if ids == "indices" else [*"abcd", GONE, "shares", "also shares"]
    indices = dict(zip(names, [1, 2, 3, 4, 5, 6, 6], strict=True))
    options = {} if ids == "indices" else {"vocabularies": {"user_id": indices}}
    rows = {"user_id": names * 6, "item_id": [1, 2, 3] * 14}
    pl.DataFrame(rows).write_csv(tmp_path / "sample.csv")
    torch.manual_seed(0)
    model, models = Imported(), tmp_path / "models"
    import_model(model, tmp_path / "sample.csv", models, console=QUIET, **options)
    assert "warning" not in forget(names[4], names[5], "--models", models)
    vector = model.users.weight[5].detach().numpy().tobytes()
    assert vector in all_bytes(models / "1")
    assert vector not in all_bytes(models / "2")
    old, new = (Ranker.load(models, version=number) for number in (1, 2))
    for name in names:
        expected = scores(old, "never seen" if name in names[4:6] else name, [1, 2, 3])
        assert scores(new, name, [1, 2, 3]) == expected
    if ids != "indices":
        again = import_model(model, tmp_path / "sample.csv", models, console=QUIET, **options)
        assert vector not in all_bytes(again.version.folder)
        assert files_with(again.version.folder, GONE) == []


@pytest.mark.parametrize("with_redis", [True, False], ids=["Redis", "no Redis"])
def test_a_running_server_keeps_no_byte_and_loses_no_line(
    site, tmp_path, serve, request, with_redis
):
    logs, places = tmp_path / "logs", ["--log-dir", tmp_path / "logs"]
    if with_redis:
        request.addfinalizer((redis := Deployment(tmp_path / "redis")).kill)
        places += ["--redis-url", redis.url, "--redis-prefix", "shop"]
    server, now, done = serve(site, *places), int(time.time()), Event()

    def visit(user):
        if with_redis:
            server.http.put("/v1/users", json=[{"id": user, "age": 77}]).raise_for_status()
        request_id = server.rank(APPS, {"user_id": user})["request_id"]
        shown = [{"id": app, "event": "shown", "user": user} for app in APPS[:3]]
        sent = [*shown, {"id": APPS[0], "user": user}, {"id": APPS[1]}]
        events = [event | {"request_id": request_id, "time": now} for event in sent]
        server.http.post("/v1/feedback", json=events).raise_for_status()
        return request_id

    def served(user):
        answer = server.rank(APPS, {"user_id": user, "timestamp": now})
        return {item["id"]: item["score"] for item in answer["items"]}

    def other_traffic():
        sent = []
        while not done.wait(0.02):
            sent.append(server.rank(APPS, {"user_id": "u2"})["request_id"])
            feedback = {"request_id": sent[-1], "id": APPS[0]}
            server.http.post("/v1/feedback", json=feedback).raise_for_status()
        return sent

    def counted():
        return server.http.get("/v1/model").json()["signals"]["events"]

    theirs = [visit(GONE), visit(f" {GONE}")]
    visit("u1")
    wait_for(lambda: counted() == 12 and len(records(logs, "impressions")) == 3)
    assert len(files_with(logs, GONE)) == 3 - with_redis
    assert not with_redis or len(keys_with(redis, GONE)) >= 3
    before = served("u1")
    assert served(GONE) != served("never seen")

    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(other_traffic)
        result = run("forget", GONE, "--models", site, *places)
        done.set()
    assert result.returncode == 0, result.stderr
    assert GONE not in result.stdout + result.stderr
    wait_for(lambda: server.rank(APPS)["version"] == 2 and counted() == 12)
    assert served("u1") == pytest.approx(before, abs=1e-6)
    visit(GONE)
    assert served(GONE) == served("never seen")
    last = visit("u3")
    wait_for(lambda: counted() == 16)
    wait_for(lambda: last in {line["request_id"] for line in records(logs, "impressions")})

    assert files_with(logs, GONE) == files_with(site / "2", GONE) == []
    assert GONE not in json.dumps(server.logs())
    for stream in ("impressions", "feedback"):
        logged = {line["request_id"] for line in records(logs, stream)}
        assert logged.issuperset(traffic.result())
        assert logged.isdisjoint(theirs)
    if with_redis:
        assert keys_with(redis, GONE) == []
        redis.flush()
        wait_for(lambda: keys_with(redis, "u1") and redis.keys("shop:forgotten"))
        assert keys_with(redis, GONE) == []
    Repository(site).reroute(lambda routing: routing.promoted(1))
    wait_for(lambda: any("1 is live, and holds users" in x["message"] for x in server.logs()))


def test_a_server_that_shares_events_in_memory_forgets_them_too(site, serve):
    server, now = serve(site), int(time.time())

    def signals():
        return server.http.get("/v1/model").json()["signals"]["events"]

    def served(user):
        return server.rank(APPS, {"user_id": user, "timestamp": now})["items"]

    events = [{"user": "only-live", "id": app, "event": "shown"} for app in APPS]
    server.http.post("/v1/feedback", json=events).raise_for_status()
    wait_for(lambda: signals() == len(APPS) and served("only-live") != served("never seen"))
    assert "no version holds them" in forget("only-live", "--models", site)
    wait_for(lambda: served("only-live") == served("never seen"))


def test_a_file_of_ids_as_it_is_really_saved(tmp_path):
    (path := tmp_path / "ids.csv").write_bytes(
        '\ufeffUser ID\r\n"a,b"\r\n\r\n 42.0\r\né\r\n'.encode()
    )
    assert set(read_ids(["42", "c"], path)) == set(id_keys(["a,b", 42, "é", "c"]))


@pytest.mark.parametrize(
    "text",
    ["7,\n8,\n", "user_id,\n7,\n8,\n", "id,User ID\n1,7\n2,\n3,8\n", "\nuser\n7\nuser\n8\n"],
)
def test_only_the_ids_of_a_table_are_read(tmp_path, text):
    (path := tmp_path / "ids.csv").write_text(text)
    assert set(read_ids([], path)) == set(id_keys([7, 8]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,2025-01-01\n", "several columns"),
        (b"a\t2025-01-01\n", "several columns"),
        ("a\n".encode("utf-16"), "not UTF-8"),
        (b"1.23457E+17\n", "rounded"),
        (b"user_id\n", "no ids"),
        (b"Erasure requests\n\nuser_id\n7\n", "line 3 looks like a header"),
        (b"```\n7\n```\n", "code fence"),
        (b"id,user\n1,7\n", "several columns"),
        (b"ticket,user_id\n7\n", "line 2: it has fewer cells"),
    ],
)
def test_an_unclear_file_of_ids_is_refused(tmp_path, content, message):
    (tmp_path / "ids.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_ids([], tmp_path / "ids.csv")


def test_a_mistyped_place_changes_nothing(own_models, tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        forget("u1", "--models", own_models, "--log-dir", tmp_path / "lgos")
    assert not (own_models / "forgotten.json").exists()
