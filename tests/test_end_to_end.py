"""The main job, through the real command: a log in, ranked candidates out."""

import csv
import json
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import polars as pl
import pytest

from tests.support.server import COMMAND, run, wait_for
from widerank import Ranker
from widerank_export.data.synthetic import app_store_log


def train(log, folder, *options):
    log.head(-200).write_csv(folder / "train.csv")
    log.tail(200).write_csv(folder / "test.csv")
    models, test = folder / "models", folder / "test.csv"
    for arguments in (
        [
            "train",
            folder / "train.csv",
            "--label",
            "click",
            "--out",
            models,
            "--epochs",
            2,
            *options,
        ],
        ["score", models, test, "--out", folder / "scored.csv"],
    ):
        result = run(*arguments)
        assert result.returncode == 0, result.stderr
    with (folder / "scored.csv").open() as file:
        return models, list(csv.DictReader(file))


def test_http_python_and_batch_scoring_agree(tmp_path, serve):
    models, rows = train(app_store_log(5000), tmp_path, "--model", "dcn-v2")
    server, ranker = serve(models), Ranker.load(models)

    for row in rows:
        context = {name: row[name] for name in ("user_id", "device", "hour")}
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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*COMMAND, "demo", "--folder", own_models.parent, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            curl = shlex.split(next(line for line in demo.stdout if line.startswith("curl")))

            def ask():
                with suppress(httpx.TransportError):
                    body = json.loads(curl[-1]) | {"budget_ms": 30_000}
                    return httpx.post(curl[2], json=body, trust_env=False)

            assert len(wait_for(ask).json()["items"]) == 3
        finally:
            demo.send_signal(signal.SIGTERM)


def test_help_imports_nothing_heavy_and_training_says_what_to_install(tmp_path):
    def without(modules, *arguments):
        script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        script += "from widerank.cli import main; main()"
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "serve" in without(["numpy", "onnxruntime", "fastapi", "torch"], "--help").stdout
    result = without(["torch", "polars"], "train", "log.csv", "--label", "click", "--out", "m")
    assert result.returncode == 1
    assert "pip install 'widerank[train]'" in result.stderr
    assert list(tmp_path.iterdir()) == []
