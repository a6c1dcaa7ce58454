"""From a partitioned log in a bucket to replicas that follow a repository in a bucket."""

import shlex
import threading
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from loadtest.harness.s3 import KEY_ID, READER, SECRET, environment
from tests.support.server import wait_for
from widerank import Ranker
from widerank.cli import app
from widerank.repository.repository import Repository
from widerank_export.dataset.synthetic import app_store_log

CONTEXT, CANDIDATES = {"user_id": "u1"}, ["app1", "app2", "app3"]
MOST_REQUESTS = 20_000


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@contextmanager
def traffic(server):
    """Gives the list of answers so far. Fails if any request does."""
    answers, failures, stop = [], [], threading.Event()

    def ask():
        try:
            while not stop.wait(0.01) and len(answers) < MOST_REQUESTS:
                answers.append(server.rank(CANDIDATES, CONTEXT))
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield answers
    finally:
        stop.set()
        thread.join()
    assert not failures


def next_versions(streams):
    """The versions that give the next 20 answers of each replica."""
    starts = [len(answers) + 1 for answers in streams]  # One may be on its way.
    pairs = list(zip(streams, starts, strict=True))
    wait_for(lambda: all(len(answers) >= start + 20 for answers, start in pairs))
    return {answer["version"] for answers, start in pairs for answer in answers[start:]}


def test_replicas_follow_a_bucket_under_load_and_outlast_its_outage(
    upload, url, bucket, relay, serve, tmp_path
):
    for day in range(3):
        folder = tmp_path / f"lake/dt=2026-01-0{day + 1}"
        folder.mkdir(parents=True)
        app_store_log(3000, day=day).write_parquet(folder / "part-0.parquet")
    lake, models = upload(tmp_path / "lake", "lake"), f"{url}/models"
    train = f"train {lake} --label click --out {models} --model wide --epochs 1 --no-signals"
    assert f"Report: {models}/1/report.html" in run(train)
    # The replicas may only read, and reach the bucket through a relay that can be cut.
    replicas = [
        serve(f"home={models}", "--workers", workers, env=environment(relay.url) | READER)
        for workers in (1, 2)
    ]
    wait_for(lambda: len(replicas[1].workers()) == 2)
    wait = f"--wait {replicas[0].url},{replicas[1].url}"

    with traffic(replicas[0]) as first, traffic(replicas[1]) as second:
        streams = first, second
        assert next_versions(streams) == {1}
        assert "All 2 servers have taken it" in run(f"{train} --warm-start {wait}")
        assert next_versions(streams) == {2}
        manifest = Repository(models).manifest(2)
        assert manifest.training["started_from"] == manifest.verdict.comparison.live == 1
        assert manifest.verdict.comparison.metrics

        run(f"models rollback {models} {wait}")
        assert next_versions(streams) == {1}
        run(f"models promote {models} 2 {wait}")
        assert next_versions(streams) == {2}

        relay.cut()
        for replica in replicas:
            wait_for(lambda r=replica: r.metric("widerank_rollout_refusals"))
        late = CliRunner().invoke(app, shlex.split(f"models rollback {models} {wait} --wait-s 1"))
        assert late.exit_code == 4
        assert late.stderr.count("the store cannot be reached") == 2
        assert next_versions(streams) == {2}

        relay.mend()
        wait_for(lambda: next_versions(streams) == {1})

    for number in (1, 2):
        items = Ranker.load(models, number).rank(CONTEXT, CANDIDATES).items
        for answer in (answer for answer in first + second if answer["version"] == number):
            given = {item["id"]: item["score"] for item in answer["items"]}
            assert given == pytest.approx({item.id: item.score for item in items}, abs=1e-6)
    # Two replicas, with three workers between them.
    assert sum(line.endswith("/1/training.npz") for line in relay.requests) == 2
    written = str([replica.logs() for replica in replicas]) + str(
        bucket.read("models/2/manifest.json")
    )
    assert not any(word in written for word in (KEY_ID, SECRET, *READER.values()))
