"""Whole runs with several heads."""

import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from msgspec.structs import replace
from rich.console import Console
from torch import nn
from typer.testing import CliRunner

import widerank_export
from tests.support.outcomes import HEADS, with_outcomes
from widerank import Ranker
from widerank.errors import InputError
from widerank.features.crosses import cross_logits
from widerank.ranking.explain import Explainer
from widerank.ranking.model import Model
from widerank.repository.verdict import Comparison, Estimate, Gains
from widerank_export.commands.evaluate import app as evaluate_app
from widerank_export.commands.score import app as score_app
from widerank_export.commands.train import app as train_app
from widerank_export.release.gate import judge
from widerank_export.release.same_heads import other_label

QUICK = {"hidden": "32,16", "epochs": 3, "batch_size": 256, "precision": "fp32"}
FORMULA = "click + 5 * buy * margin + spent / 100 * (category == 'games')"


def train(log, models, **options):
    return widerank_export.train(log, models, **{"console": Console(quiet=True)} | QUICK | options)


def run(app, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    log = with_outcomes(12_000)
    log.write_csv(folder / "log.csv")
    with_outcomes(4000, day=1).write_csv(folder / "next.csv")
    items = log.select(pl.col("item_id").unique().sort())
    items.with_columns(margin=pl.int_range(pl.len()) / 100).write_csv(folder / "items.csv")
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    console = Console(record=True, width=200)
    outcome = train(
        folder / "log.csv",
        folder / "models",
        console=console,
        items=folder / "items.csv",
        ignore="margin",
        score=FORMULA,
        crosses=[("device", "category")],
        **HEADS,
    )
    return outcome, console.export_text()


def test_each_head_is_measured_and_reported(trained):
    outcome, printed = trained
    manifest, page = outcome.version.manifest, outcome.report.read_text()
    assert outcome.live
    assert manifest.contract.heads == ("click", "like", "buy", "spent")
    assert manifest.contract.amounts == ("spent",)
    assert manifest.metrics == manifest.head_metrics["click"]
    for head, metrics in manifest.head_metrics.items():
        assert metrics["auc"] > 0.6
        assert f"{metrics['auc']:.4f}" in printed
        assert re.search(f"no feedback: {head} +{metrics['no_feedback_auc']:.4f}", printed)
        assert f"Calibration: {head}" in page
    assert manifest.head_metrics["like"]["rows"] < 0.8 * manifest.metrics["rows"]


def test_score_and_evaluate_agree_with_the_ranker(trained, folder, tmp_path):
    models, log, out = folder / "models", folder / "next.csv", tmp_path / "scored.parquet"
    run(score_app, models, log, "--out", out)
    scored = pl.read_parquet(out)
    row = scored.row(0, named=True)
    features = trained[0].version.encoder.spec.features
    context = {f.name: row[f.name] for f in features if f.side != "item"}
    candidate = {f.name: row[f.name] for f in features if f.side == "item"}
    (item,) = (
        Ranker.load(models)
        .rank(context | {"timestamp": row["timestamp"]}, [{"id": row["item_id"], **candidate}])
        .items
    )
    assert item.score == pytest.approx(row["score"], rel=1e-3)
    assert item.scores == pytest.approx({h: row[f"score_{h}"] for h in item.scores}, rel=1e-3)

    measured = json.loads(run(evaluate_app, models, log, "--json", "--by", "device"))
    spent = measured["heads"]["spent"]
    actual = pl.read_csv(log)["spent"].sum()
    assert spent["calibration"] == pytest.approx(scored["score_spent"].sum() / actual, rel=0.02)
    assert sum(part["rows"] for part in spent["by"].values()) == spent["rows"]
    assert measured["auc"] == measured["heads"]["click"]["auc"]
    like = json.loads(run(evaluate_app, models, log, "--json", "--label", "like"))
    assert like["auc"] == measured["heads"]["like"]["auc"]
    assert "deviance" in run(evaluate_app, models, log, "--replay")


def test_each_heads_explanation_has_its_own_crosses(trained, prepared, folder):
    model = Model(trained[0].version)
    assert model.version.crosses
    rows = prepared(folder / "next.csv", previous=model.version, **HEADS).valid.rows(slice(1))
    rows = rows.map(lambda codes: np.minimum(codes, 2))  # The commonest value of each feature.
    explanations = Explainer(model, lambda: None).explain(rows)[0].values()
    assert [part.logit for part in explanations] == pytest.approx(model.logits(rows)[0], abs=1e-4)
    listed = [
        sum(cross.effect for cross in part.crosses) + part.other_crosses for part in explanations
    ]
    assert listed == pytest.approx(cross_logits(model.version.crosses, rows)[0])


def test_evaluate_leaves_out_a_head_that_the_file_lacks(trained, folder, tmp_path):
    pl.read_csv(folder / "next.csv").drop("like").write_csv(tmp_path / "a.csv")
    measured = json.loads(run(evaluate_app, folder / "models", tmp_path / "a.csv", "--json"))
    assert list(measured["heads"]) == ["click", "buy", "spent"]


@pytest.mark.parametrize(
    ("score", "message"), [("click +", "not a whole expression"), ("clik", "did you mean 'click'")]
)
def test_a_bad_formula_is_refused_before_training(folder, tmp_path, score, message):
    with pytest.raises(InputError, match=message):
        train(folder / "next.csv", tmp_path / "models", score=score, signals=False, **HEADS)
    assert not (tmp_path / "models").exists()


def test_a_warm_start_adds_a_head_and_keeps_the_formula(trained, folder, tmp_path):
    models = shutil.copytree(folder / "models", tmp_path / "models")
    log = with_outcomes(8000, day=1).with_columns(share=pl.col("click") * (pl.col("hour") % 2))
    log.write_csv(tmp_path / "a.csv")
    options = ["--label", "click,share,like,buy", "--amount", "spent"]
    with pytest.raises(InputError, match="can only add heads"):
        train(tmp_path / "a.csv", models, label="click", warm_start=True)
    run(
        train_app,
        tmp_path / "a.csv",
        "--out",
        models,
        "--warm-start",
        "--precision",
        "fp32",
        *options,
    )
    manifest = json.loads((models / "2" / "manifest.json").read_text())
    assert manifest["contract"]["heads"] == ["click", "like", "buy", "spent", "share"]
    assert manifest["score"] == FORMULA
    assert list(manifest["verdict"]["comparison"]["gains"]) == ["click", "like", "buy", "spent"]


def test_the_gate_judges_every_head(trained):
    live = trained[0].version.manifest

    def verdict(new=live, **gains):
        level = dict.fromkeys(live.figures, Gains()) | gains
        same = Comparison(live=1, metrics=live.metrics, recognised=live.recognised, gains=level)
        return judge(new, live, same)

    assert verdict().failed is None
    worse = verdict(like=Gains(auc=Estimate(-0.05, 0.001)))
    assert (worse.failed, worse.reason[:20]) == ("worse", "for 'like', its AUC ")
    mean = live.figures["spent"].training_rate
    cents = replace(live.figures["spent"], training_rate=Estimate(100 * mean.value, mean.error))
    assert verdict(replace(live, figures=live.figures | {"spent": cents})).failed == "label rate"
    fewer = replace(live.spec, outcomes=live.spec.outcomes[:2])
    assert "does not predict 'buy'" in other_label(fewer, live.spec)
    assert other_label(live.spec, fewer) is None


class ByItem(nn.Module):
    def __init__(self, encoder, heads=None):
        super().__init__()
        self.field = encoder.fields["item_id"]
        self.table = nn.Embedding(self.field.codec.size, heads or len(encoder.spec.heads))

    def forward(self, user, impression, item):
        return self.table(item[:, self.field.columns.start].to(torch.int64)) / 10


def test_your_own_module_gives_a_column_for_each_head(folder, tmp_path):
    log, options = folder / "next.csv", {"search_crosses": False, "epochs": 1, **HEADS}
    with pytest.raises(InputError, match=r"\[N, 4\]"):
        train(log, tmp_path / "models", network=lambda encoder: ByItem(encoder, 1), **options)
    version = train(log, tmp_path / "models", network=ByItem, **options).version
    (item,) = Ranker.load(tmp_path / "models").rank({}, ["nothing"]).items
    assert list(item.scores) == list(version.manifest.contract.heads)
    assert np.isfinite(list(item.scores.values())).all()


def test_an_amount_alone_is_a_model(folder, tmp_path):
    log = folder / "log.csv"
    options = {"amount": "spent", "ignore": "click,like,buy", "signals": False, "epochs": 2}
    metrics = train(log, tmp_path / "models", **options).version.manifest.metrics
    assert metrics["auc"] > 0.6
    assert metrics["calibration"] == pytest.approx(1, abs=0.35)
