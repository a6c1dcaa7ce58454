"""Real servers that learn from feedback."""

import os
import re
import shutil
import signal
import time
from functools import cache

import httpx
import polars as pl
import pytest

from tests.support.journal import records
from tests.support.redis_servers import Deployment
from tests.support.server import run, wait_for
from widerank import Ranker
from widerank.repository.repository import Repository
from widerank.signals.subjects import id_keys
from widerank_export.commands import demo_trend
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.evaluation.score import score
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period
from widerank_export.formats.files import Source
from widerank_export.release.run import train

APPS = ["new", *(f"app{number}" for number in range(10))]
SIGNALS = ("item_id", "user_id", "user_id*category", "user_id*item_id", "history")


@cache
def now():
    """When the first of these tests began. Collection may be so long ago that events are late."""
    return int(time.time())


def context():
    return {"user_id": "u1", "device": "phone", "timestamp": now()}


@pytest.fixture(scope="module")
def log():
    """It ends an hour ago."""
    rows = app_store_log(10_000, trends=0.2)
    return rows.with_columns(pl.col("timestamp") + (now() - 3600 - rows["timestamp"].max()))


@pytest.fixture(scope="module")
def models(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("signals")
    log.write_csv(folder / "log.csv")
    options = {"label": "click", "add_signals": SIGNALS, "hidden": (32,), "epochs": 6}
    train(folder / "log.csv", folder / "models", **options)
    return folder / "models"


@pytest.fixture
def redis(tmp_path):
    deployment = Deployment(tmp_path / "redis")
    yield deployment
    deployment.kill()


def trend(users=range(60)):
    """Everybody clicks `new`, and skips the next three."""
    return [
        {"user": f"u{user}", "id": app, "event": event, "time": now() - 120}
        for user in users
        for app, event in [("new", "click"), *((app, "shown") for app in APPS[:4])]
    ]


def send(server, events):
    answer = server.http.post("/v1/feedback", json=events)
    assert answer.json() == {"stored": len(events)}


def signals(server):
    return server.http.get("/v1/model").json()["signals"]


def counted(server, events):
    wait_for(lambda: signals(server)["events"] == events and signals(server)["live"])


def scores(server):
    return {item["id"]: item["score"] for item in server.rank(APPS, context())["items"]}


def test_every_worker_follows_feedback_with_neither_redis_nor_a_folder(models, serve):
    server = serve(models, "--workers", 2, env={"TMPDIR": "/nonexistent"})
    wait_for(lambda: len(server.workers()) == 2)
    before = scores(server)
    assert set(signals(server)["problems"]) == {"absent"}
    assert "item_id" in signals(server)["features"]["signal:item_id"]

    send(server, trend())
    send(server, trend())
    counted(server, 300)
    after = scores(server)

    def agrees():
        body = {"context": context(), "candidates": APPS}
        answer = httpx.post(f"{server.url}/v1/rank", json=body, trust_env=False).json()
        return {item["id"]: item["score"] for item in answer["items"]} == pytest.approx(after)

    for worker in server.workers():  # While one is stopped, the other takes new connections.
        os.kill(worker, signal.SIGSTOP)
        try:
            wait_for(agrees)
        finally:
            os.kill(worker, signal.SIGCONT)
    assert after["new"] > 1.3 * before["new"]
    assert signals(server)["problems"] == {}


def test_served_scores_are_those_of_a_replay_and_the_logs_reproduce_them(
    models, log, serve, tmp_path
):
    server, version = serve(models, "--log-dir", tmp_path / "logs"), Repository(models).open(1)
    past = log.head(300).select("user_id", "item_id", "click", timestamp=pl.int_range(300))
    past = past.with_columns(pl.col("timestamp") + now() - 1000)
    asked = pl.DataFrame({"item_id": APPS}).with_columns(
        **{k: pl.lit(v) for k, v in context().items()}
    )
    pl.concat([past, asked], how="diagonal_relaxed").write_csv(tmp_path / "test.csv")
    score(version, [Source(tmp_path / "test.csv")], tmp_path / "replayed.csv", delay=60)

    for user, item, click, at in past.iter_rows():
        send(server, [{"user": user, "id": item, "label": click, "time": at}])
    counted(server, 300 + past["click"].sum())
    served = scores(server)
    server.rank(["app1"], {"user_id": "nobody"})
    server.rank([{"id": "app1", "user_id": "u2"}, {"id": "app2", "price": 3}], {"user_id": "u3"})

    replayed = pl.read_csv(tmp_path / "replayed.csv")["score"].tail(len(APPS)).to_list()
    assert [served[app] for app in APPS] == pytest.approx(replayed, abs=2e-3)
    wait_for(lambda: len(records(tmp_path / "logs", "impressions")) == 3)
    for name in ("rows.parquet", "rows.csv", "rows.jsonl"):
        Dataset(Join([tmp_path / "logs"], Period(0, 0, 2 * now())), None).write(tmp_path / name)
        score(version, [Source(tmp_path / name)], tmp_path / "again.csv", "again")
        rows = pl.read_csv(tmp_path / "again.csv")
        assert len(rows) == len(APPS) + 3
        assert rows["again"].to_list() == pytest.approx(rows["score"].to_list(), abs=5e-4)

    server.stop()
    assert scores(serve(models, "--log-dir", tmp_path / "logs")) == pytest.approx(served, abs=2e-3)


def test_one_sided_feedback_ranks_as_none_does_and_is_reported(models, serve):
    server = serve(models)
    before = scores(server)

    send(server, [event for event in trend(range(200)) if event["event"] == "click"])
    wait_for(lambda: server.metric("widerank_feedback_problem", problem="one_sided"))
    assert scores(server) == before
    assert "send every `shown`" in signals(server)["problems"]["one_sided"]

    send(server, trend(range(200)))
    counted(server, 1000)
    assert scores(server)["new"] > before["new"]
    wait_for(lambda: server.metric("widerank_feedback_problem") == 0)


def test_seen_follows_one_sided_feedback_and_outlasts_a_rollout(log, own_models, serve):
    server = serve(own_models)
    (user, trained), *_ = log.select("user_id", "item_id").iter_rows()

    def seen(user=user):
        candidates = [trained, "new", "other", "early", "unseen"]
        answer = server.rank(candidates, {"user_id": user}, rules=[{"filter": "seen"}])
        return {item["id"] for item in answer["items"]}

    assert seen() == {trained}
    send(server, [event for event in trend(range(200)) if event["event"] == "click"])
    wait_for(lambda: "one_sided" in signals(server)["problems"])
    send(server, [{"user": user, "id": "new"}, {"user": user, "id": "other", "event": "shown"}])
    send(server, [{"user": user, "id": "early", "event": "shown", "time": 1}])
    wait_for(lambda: seen() == {trained, "new", "other", "early"})
    assert not signals(server)["live"]
    assert seen("stranger") == seen(None) == set()

    shutil.copytree(own_models / "1", own_models / "2")
    assert run("models", "promote", own_models, 2).returncode == 0
    wait_for(lambda: server.rank(APPS)["version"] == 2)
    assert seen() == {trained, "new", "other", "early"}

    send(server, [{"user": "visitor", "id": "new"}])
    wait_for(lambda: seen("visitor") == {"new"})
    assert run("forget", "visitor", "--models", own_models).returncode == 0
    wait_for(lambda: seen("visitor") == set())


def test_replicas_agree_through_an_outage_a_flush_and_a_new_version(own_models, redis, serve):
    one, other = (serve(own_models, "--redis-url", redis.url) for _ in range(2))
    send(one, trend(range(30)))
    counted(other, 150)

    redis.kill()
    send(other, trend(range(30, 60)))
    wait_for(lambda: "unshared" in signals(other)["problems"])
    assert scores(other) == scores(one)
    redis.start()
    for server in (one, other):
        counted(server, 300)
    settled = scores(one)
    assert scores(other) == pytest.approx(settled, abs=1e-6)

    shutil.copytree(own_models / "1", own_models / "2")
    assert run("models", "promote", own_models, 2).returncode == 0
    wait_for(lambda: one.rank(APPS)["version"] == 2)
    assert scores(one) == pytest.approx(settled, abs=1e-6)
    wait_for(lambda: other.rank(APPS)["version"] == 2)

    redis.flush()
    send(one, trend(range(61)))
    counted(other, 305)


def test_an_event_counts_for_the_category_of_a_live_item(models):
    engine = Ranker.load(models).engine
    engine.update_items({"new": {"category": "games"}, "gone": {"category": "news"}})
    engine.update_items({"gone": {}})
    catalog, ids = engine.assembler.catalog, ["app3", "new", "gone", "unknown"]

    by_hash, by_id = catalog.inputs_of_hashes(id_keys(ids)), catalog.find(ids).tensors

    assert {name: rows.tolist() for name, rows in by_hash.items()} == {
        name: rows.tolist() for name, rows in by_id.items()
    }
    assert by_hash["item"][1].tolist() != by_hash["item"][2].tolist()


def test_the_demos_new_app_climbs(models, serve, capsys, monkeypatch):
    server = serve(models)
    monkeypatch.setattr(demo_trend, "_SECONDS", 2)
    monkeypatch.setattr(demo_trend, "_OTHER_APPS", [f"app{number}" for number in range(19)])

    demo_trend.play(server.port, "another server's version")
    assert server.metric("widerank_feedback_total") == 0
    demo_trend.play(server.port, server.http.get("/v1/model").json()["created"])

    places = list(map(int, re.findall(r"place (\d+)", capsys.readouterr().out)))
    assert places[-1] < places[0]
