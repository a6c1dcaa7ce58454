"""The main job: a log in, ranked candidates out."""

import csv
import json
import shlex
import signal
import subprocess
from contextlib import suppress
from subprocess import PIPE

import httpx
import polars as pl
import pytest

import widerank_export
from tests.support.redis_servers import free_port
from tests.support.server import COMMAND, run, wait_for
from widerank import Ranker
from widerank_export.dataset.synthetic import app_store_log


def train(log, folder):
    """In this process, which has torch already; tests/docs runs the command."""
    log.head(-200).write_csv(folder / "train.csv")
    log.tail(200).write_csv(folder / "test.csv")
    models = folder / "models"
    widerank_export.train(folder / "train.csv", models, label="click", epochs=2)
    result = run("score", models, folder / "test.csv", "--out", folder / "scored.csv")
    assert result.returncode == 0, result.stderr
    with (folder / "scored.csv").open() as file:
        return models, list(csv.DictReader(file))


def test_http_python_and_batch_scoring_agree(tmp_path, serve):
    models, rows = train(app_store_log(5000), tmp_path)
    server, ranker = serve(models), Ranker.load(models)

    for row in rows:
        context = {name: row[name] for name in ("user_id", "device", "hour", "timestamp")}
        (over_http,) = server.rank([row["item_id"]], context)["items"]
        (in_python,) = ranker.rank(context, [row["item_id"]]).items
        assert over_http["score"] == in_python.score == pytest.approx(float(row["score"]), abs=1e-6)
    assert json.loads(run("evaluate", models, tmp_path / "test.csv", "--json").stdout)["auc"] > 0.65


def test_a_log_with_no_ids_trains_and_serves(tmp_path, serve):
    log = app_store_log(3000).drop("user_id", "item_id", "timestamp")
    models, rows = train(log, tmp_path)
    features = [name for name in log.columns if name != "click"]
    candidates = [{"id": n} | {name: row[name] for name in features} for n, row in enumerate(rows)]

    answer = serve(models).rank(candidates)

    assert answer["unknown_ids"] == []
    scores = {item["id"]: item["score"] for item in answer["items"]}
    assert scores == pytest.approx({n: float(row["score"]) for n, row in enumerate(rows)}, abs=1e-6)
    assert pl.Series(list(scores.values())).n_unique() > 100


def test_the_demo_serves_and_prints_a_request_that_works(own_models):
    port = free_port()
    command = [*COMMAND, "demo", "--folder", own_models.parent, "--port", str(port)]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as demo:
        try:
            curl = shlex.split(next(line for line in demo.stdout if line.startswith("curl")))

            def ask():
                with suppress(httpx.TransportError):
                    body = json.loads(curl[-1]) | {"budget_ms": 30_000}
                    return httpx.post(curl[2], json=body, trust_env=False)

            assert len(wait_for(ask).json()["items"]) == 3
        finally:
            demo.send_signal(signal.SIGTERM)
        log = demo.stderr.read()
    assert f"127.0.0.1:{port}" in log
    assert "/v1/rank" not in log
