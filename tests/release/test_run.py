"""Whole runs: a log in, a version in a repository out."""

import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rich.console import Console
from typer.testing import CliRunner

import widerank_export
from tests.support.logs import write_app_store_log
from widerank import Ranker
from widerank.errors import WiderankError
from widerank.ranking.model import Model
from widerank.repository.repository import Repository
from widerank_export.commands.evaluate import app as evaluate_app
from widerank_export.commands.train import app
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.evaluation.validation import score_validation
from widerank_export.release.evidence import compare
from widerank_export.release.importance import feature_importance

HOSTILE = "<script>[/b]$x"
QUICK = {"label": "click", "hidden": "32,16", "epochs": 3, "batch_size": 256, "precision": "fp32"}
EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"


def write_log(path, day=0):
    log = app_store_log(12_000, day=day, drift=0.1).rename({"device": HOSTILE})
    log.with_columns(pl.col("category") + "<img src=x>").write_csv(path)
    return path


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    console = Console(record=True, width=200)
    log = write_log(folder / "log.csv")
    crosses = [(HOSTILE, "category")]
    outcome = widerank_export.train(
        log, folder / "models", console=console, crosses=crosses, **QUICK
    )
    return outcome, log, console.export_text()


@pytest.fixture
def models(first, tmp_path):
    return shutil.copytree(first[0].version.folder.parent, tmp_path / "models")


def test_the_first_version_goes_live_with_the_metrics_of_the_best_epoch(first):
    outcome, _, printed = first
    manifest, root = outcome.version.manifest, outcome.version.folder.parent
    assert outcome.live
    assert Repository(root).live() == 1
    assert {path.name for path in root.iterdir()} - {".lock"} == {".highest", "1", "routing.json"}
    assert manifest.metrics["auc"] == pytest.approx(manifest.training["best"]["auc"], abs=1e-4)
    assert manifest.metrics["auc"] > 0.7
    for expected in (f"Cross {HOSTILE} × category", "installed × item_id", "wide weights at zero"):
        assert expected in printed
    assert f"First pass: {manifest.first_pass_recall:.1%} of the top 10" in printed


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        assert not {"src", "href"} & dict(attrs).keys()
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_keeps_text_as_text(first):
    page = Page(first[0].report)
    assert not {"script", "img"} & set(page.tags)
    assert page.tags.count("svg") == 3
    assert f"When {HOSTILE} is " in page.text
    assert "<img src=x>" in page.text
    assert f"{first[0].version.manifest.metrics['auc']:.4f}" in page.text


def test_a_worse_version_with_other_features_is_kept_but_held_back(first, models):
    ignored = f"installed,item_id,category,{HOSTILE}"
    options = ["--label", "click", "--model", "wide", "--epochs", "1", "--ignore", ignored]
    result = CliRunner().invoke(app, [str(first[1]), "--out", str(models), *options])
    repository = Repository(models)
    assert result.exit_code == 3, result.output
    assert (repository.versions(), repository.live()) == ([1, 2], 1)
    assert "held back: its AUC is" in result.output
    assert f"{first[0].version.manifest.metrics['auc']:.4f}" in result.output
    report = Page(repository.folder(2) / "report.html").text
    assert "Version 2: " in report
    assert "Held back" in report


def test_a_warm_start_keeps_the_shape_and_crosses_and_may_be_held(first, models, tmp_path):
    log = write_log(tmp_path / "next.csv", day=1)
    options = {"label": "click", "epochs": 1, "precision": "fp32", "warm_start": True}
    console = Console(record=True)
    outcome = widerank_export.train(log, models, hold=True, console=console, **options)
    before, after = first[0].version.manifest, outcome.version.manifest
    assert (outcome.live, outcome.held_back, Repository(models).live()) == (False, False, 1)
    assert f"widerank models canary {models} 2" in console.export_text()
    assert (
        "Not made live, because --hold was given. It passed the gate" in Page(outcome.report).text
    )
    assert after.training["started_from"] == 1
    assert after.training["settings"]["hidden"] == [32, 16]
    assert after.crosses == before.crosses
    assert after.metrics["auc"] > after.verdict.comparison.metrics["auc"]


def test_the_live_version_is_not_judged_on_rows_that_it_trained_on(first, models, tmp_path):
    live, repository = first[0].version, Repository(models)
    log = pl.read_csv(first[1]).drop(live.encoder.spec.time or [])
    log.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "shuffled.csv")
    with widerank_export.encoded(tmp_path / "shuffled.csv", label="click") as data:
        scored = score_validation(live, data)
        trained, rows = scored.trained, scored.predictions
        assert 0.88 < trained.mean() < 0.93
        backwards = [np.where(mask, -rows.logits, rows.logits) for mask in (trained, ~trained)]
        news = (replace(scored, heads={"click": replace(rows, logits=x)}) for x in backwards)
        same, worse = (compare(repository, 1, data, new) for new in news)
    assert same.gains["click"].auc.value == 0
    assert worse.gains["click"].auc.value < -0.2
    assert (same.trained_rows, same.compared_rows) == (trained.sum(), np.sum(~trained))


def test_a_log_with_the_same_validation_rows_is_judged_on_them_all(first):
    with widerank_export.encoded(first[1], label="click") as data:
        assert not score_validation(first[0].version, data).trained.any()


def test_evaluate_says_how_much_of_a_file_was_trained_on(first, models, tmp_path):
    def notes(log):
        return CliRunner().invoke(evaluate_app, [str(models), str(log)]).stderr

    assert "Version 1 trained on about 90% of these rows" in notes(first[1])
    assert "trained on" not in notes(write_log(tmp_path / "next.csv", day=1))


def test_of_very_many_features_only_the_strongest_are_measured(first, prepared, monkeypatch):
    model = Model(first[0].version)
    data = prepared(first[1], label="click")
    (everything,) = feature_importance(model, data.valid)
    monkeypatch.setattr("widerank_export.release.importance.MOST_MEASURED", 4)
    (strongest,) = feature_importance(model, data.valid)
    assert (len(everything), len(strongest)) == (len(data.encoder.all_fields), 4)
    assert list(strongest.items())[:2] == list(everything.items())[:2]


def test_two_processes_train_one_model_as_good_as_one_does(first, models, tmp_path):
    config = tmp_path / "widerank.toml"
    config.write_text(f'[model]\nbatch_size = 256\ncrosses = [["{HOSTILE}", "category"]]\n')
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    loopback += ["--local-addr", "127.0.0.1"]
    train = ["-m", "widerank", "train", first[1], "--out", models, "--config", config]
    options = ["--label", "click", "--hidden", "32,16", "--epochs", "3", "--precision", "fp32"]
    command = [*torchrun, *loopback, *train, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    alone, together = first[0].version.manifest, Repository(models).open().manifest
    assert (Repository(models).versions(), Repository(models).live()) == ([1, 2], 2)
    assert together.training["workers"] == 2
    assert together.metrics["auc"] == pytest.approx(alone.metrics["auc"], abs=0.01)


@pytest.mark.parametrize("way", ["let_widerank_train", "bring_your_own_weights"])
def test_the_example_serves_a_module_of_your_own(way, tmp_path):
    log = write_app_store_log(tmp_path / "log.csv", 6_000)
    outcome = runpy.run_path(str(EXAMPLE))[way](str(log), "click", str(tmp_path / "models"))
    assert outcome.version.manifest.model == "TwoTowers"
    assert outcome.version.manifest.metrics["auc"] > 0.6
    ranking = Ranker.load(tmp_path / "models").rank({"user_id": "u1"}, ["app1", "app2", "app3"])
    assert len(np.unique([item.score for item in ranking.items])) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "clicks"}, "clicks"),
        ({"model": "forest"}, "choose from"),
        ({"crosses": [("age", "colour")]}, "'colour', which is not a feature"),
        ({"warm_start": True}, "no live version"),
    ],
)
def test_bad_input_writes_nothing(first, tmp_path, options, message):
    with pytest.raises(WiderankError, match=message):
        widerank_export.train(first[1], tmp_path / "new/models", **QUICK | options)
    assert not list(tmp_path.iterdir())


def test_a_file_as_the_repository_is_refused_before_training(first):
    with pytest.raises(WiderankError, match="is a file"):
        widerank_export.train(first[1], first[1] / "models", **QUICK)


def test_a_module_that_gives_a_column_of_logits_is_told_so(first, tmp_path):
    class Column(runpy.run_path(str(EXAMPLE))["TwoTowers"]):
        def forward(self, *codes):
            return super().forward(*codes)[:, None]

    with pytest.raises(WiderankError, match=r"return a vector, \[N\]"):
        widerank_export.train(first[1], tmp_path / "models", network=Column, **QUICK)
    assert not list(tmp_path.iterdir())
