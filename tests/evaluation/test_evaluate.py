import json

import msgspec
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score
from typer.testing import CliRunner

from widerank.errors import InputError
from widerank.ranking.heads import probabilities
from widerank.repository.manifest import read_manifest, seal
from widerank.repository.repository import Repository
from widerank_export.commands.evaluate import app
from widerank_export.dataset.prepare import prepare
from widerank_export.evaluation.evaluate import evaluate as measure
from widerank_export.evaluation.validation import score_validation, validation_lists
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
    assert metrics["list_auc"] is metrics["list_ndcg@10"] is None
    assert "list_auc" not in evaluate(models, impressions).stdout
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
    assert renamed.metrics == metrics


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
    held = np.concatenate([part.held for part in data.log.parts])
    predictions = score_validation(version, data).predictions
    np.testing.assert_allclose(probabilities(predictions.logits), served[held], atol=1e-3)
    assert predictions.labels.tolist() == impressions["click"].filter(held).to_list()


def test_validation_lists_are_in_the_order_of_the_encoded_rows(prepared):
    times = np.random.default_rng(0).permutation(200).repeat(3)
    data = prepared({"timestamp": times, "request_id": times, "x": np.arange(600) % 7})
    assert len(set(zip(validation_lists(data), data.valid.times, strict=True))) == 20


def test_lists_are_judged_as_lists(evaluate, models, impressions, served):
    log = impressions.with_columns(page=pl.format("{} {}", "user_id", pl.int_range(120) % 3))
    masks = [(log["page"] == page).to_numpy() for page in log["page"].unique()]
    pairs = [(log["click"].to_numpy()[mask], served[mask].round(6)) for mask in masks]
    areas = [roc_auc_score(*pair) for pair in pairs if 0 < pair[0].mean() < 1]
    gains = [ndcg_score([labels], [scores], k=10) for labels, scores in pairs if labels.any()]
    metrics = json.loads(evaluate(models, log, "--group", "page", "--json").stdout)
    assert metrics["list_auc"] == pytest.approx(np.mean(areas), abs=2e-3)
    assert metrics["list_ndcg@10"] == pytest.approx(np.mean(gains), abs=2e-3)
    assert f"{metrics['list_auc']:.4f}" in evaluate(models, log, "--group", "page").stdout
    found = evaluate(models, log.rename({"page": "Request ID"}), "--json")
    assert json.loads(found.stdout) == metrics


def test_a_row_per_list_gives_the_metrics_of_a_row_per_item(evaluate, models, impressions):
    rows = impressions.select("user_id", "item_id", "click").unique(["user_id", "item_id"])
    clicked = pl.col("item_id").filter(pl.col("click") == 1)
    lists = rows.group_by("user_id").agg(
        pl.col("item_id").str.join("|"), click=clicked.str.join("|")
    )
    expected = evaluate(models, rows.with_columns(page="user_id"), "--group", "page", "--json")
    metrics = json.loads(evaluate(models, lists, "--json").stdout)
    assert metrics == pytest.approx(json.loads(expected.stdout))
    assert metrics["list_auc"] is not None


def test_by_measures_each_value_as_if_it_were_the_whole_file(evaluate, models, impressions):
    log = impressions.with_columns(shop=pl.Series(["a", "a", "a", "\x1b[2J", "\x1b[2J", None] * 20))
    slices = json.loads(evaluate(models, log, "--by", "shop", "--json").stdout)["by"]
    assert list(slices) == ["a", "\x1b[2J", ""]
    alone = json.loads(evaluate(models, log.filter(shop="a"), "--json").stdout)
    assert slices["a"] == pytest.approx({name: alone[name] for name in slices["a"]})
    printed = evaluate(models, log, "--by", "shop").stdout
    assert "(missing)" in printed
    assert "\x1b" not in printed


def test_by_refuses_an_absent_column_or_one_of_very_many_values(evaluate, models, impressions):
    with pytest.raises(InputError, match="has no column 'shop'"):
        evaluate(models, impressions, "--by", "shop")
    with pytest.raises(InputError, match="over 1,000 values"):
        evaluate(models, pl.concat([impressions] * 9).with_row_index(), "--by", "index")


def test_respelt_ids_are_refused_with_both_spellings(evaluate, models, impressions):
    with pytest.raises(InputError, match=r"'APP\d' where version 1 has 'app\d'"):
        evaluate(models, impressions.with_columns(pl.col("item_id").str.to_uppercase()))
