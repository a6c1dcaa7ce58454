import json

import msgspec
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

from widerank.errors import InputError
from widerank.ranking.model import probabilities
from widerank.repository.manifest import read_manifest, seal
from widerank.repository.repository import Repository
from widerank_export.commands.evaluate import app
from widerank_export.dataset.prepare import prepare
from widerank_export.evaluation.evaluate import evaluate as measure
from widerank_export.evaluation.evaluate import validate, validation_logits
from widerank_export.formats.files import Source
from widerank_export.schema.config import DataConfig


@pytest.fixture
def evaluate(tmp_path):
    def run(models, frame, *options):
        frame.write_csv(tmp_path / "log.csv")
        arguments = [str(models), str(tmp_path / "log.csv"), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def test_metrics_are_those_of_the_served_scores(evaluate, models, impressions, served):
    metrics = json.loads(evaluate(models, impressions, "--json").stdout)
    labels = impressions["click"].to_numpy()
    assert list(metrics)[:6] == ["rows", "auc", "logloss", "gauc", "ndcg@10", "calibration"]
    assert metrics["rows"] == 120
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels, served), abs=1e-3)
    assert metrics["logloss"] == pytest.approx(log_loss(labels, served), abs=1e-3)
    for side, name in (("user", "007"), ("item", "new")):
        new = (impressions[f"{side}_id"] == name).to_numpy()
        assert metrics[f"new_{side}s_rows"] == new.sum()
        expected = log_loss(labels[new], served[new])
        assert metrics[f"new_{side}s_logloss"] == pytest.approx(expected, abs=1e-3)
    assert f"{metrics['auc']:.4f}" in evaluate(models, impressions).stdout


def test_labels_and_weights_are_read_as_in_training(evaluate, own_models, impressions, served):
    manifest = read_manifest(own_models / "1")
    spec = msgspec.structs.replace(manifest.spec, positive=">=4", weight="timestamp")
    seal(own_models / "1", msgspec.structs.replace(manifest, spec=spec))
    stars = impressions.with_columns(click=2 + 3 * pl.col("click"))
    expected = log_loss(impressions["click"], served, sample_weight=impressions["timestamp"])
    metrics = json.loads(evaluate(own_models, stars, "--json").stdout)
    assert metrics["logloss"] == pytest.approx(expected, abs=1e-3)

    with pytest.raises(InputError, match="the rule '>=4' puts every row of 'click' in one class"):
        evaluate(own_models, impressions)
    impressions.rename({"click": "liked"}).write_csv(log := own_models.parent / "liked.csv")
    renamed = measure(Repository(own_models).open(), [Source(log, ["liked"])], label="liked")
    assert renamed == metrics


def test_an_absent_feature_is_reported_beside_the_json(evaluate, models, impressions):
    result = evaluate(models, impressions.drop("device"), "--json")
    assert "has no device" in result.stderr
    assert json.loads(result.stdout)["rows"] == 120


@pytest.mark.parametrize("name", ["click", "item_id"])
def test_a_log_without_the_label_or_an_id_is_refused(evaluate, models, impressions, name):
    with pytest.raises(InputError, match=f"log.csv has no column '{name}'"):
        evaluate(models, impressions.drop(name))


def test_another_version_scores_a_runs_validation_rows(models, impressions, served, tmp_path):
    impressions.write_csv(tmp_path / "log.csv")
    config = DataConfig(label="click", ignore=("device",), valid_share=0.3)
    data, version = prepare([tmp_path / "log.csv"], config, tmp_path), Repository(models).open()
    latest = np.argsort(impressions["timestamp"].to_numpy(), kind="stable")[len(data.train) :]
    scores = probabilities(validation_logits(version, data))
    np.testing.assert_allclose(scores, served[latest], atol=1e-3)
    assert validate(version, data)["auc"] == pytest.approx(roc_auc_score(data.valid.labels, scores))
