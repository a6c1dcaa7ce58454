from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.predictions import predictions, world
from widerank_export.evaluation.estimates import auc_estimate, gains, label_rate
from widerank_export.evaluation.predictions import Predictions, of_head


def test_rows_without_a_user_or_a_list_form_no_group():
    labels, logits, groups = [1, 0, 1, 0], [1.0, 0, 0, 1], [3, 3, 0, 0]
    by_user = predictions(labels, logits, users=groups).metrics()
    by_list = predictions(labels, logits, lists=groups).metrics()
    assert (by_user["gauc"], by_user["list_auc"]) == (1, None)
    assert (by_list["gauc"], by_list["list_auc"], by_list["list_ndcg@10"]) == (None, 1, 1)


def test_what_is_undefined_is_none():
    def defined(rows):
        return {name: value for name, value in rows.metrics().items() if value is not None}

    assert defined(predictions([], [])) == {"rows": 0}
    negatives = predictions([0, 0], [0.0, 0], users=[1, 1], lists=[1, 1])
    assert defined(negatives) == {"rows": 2, "logloss": pytest.approx(np.log(2))}
    assert auc_estimate(negatives) is gains(negatives, negatives).auc is None


def test_a_gain_is_the_difference_of_the_metrics():
    model = world(4000, weighted=True, list_length=8)
    good, bad = model(0.1), model(1)
    bad = replace(bad, logits=bad.logits.round(1))
    gained, better, worse = gains(good, bad), good.metrics(), bad.metrics()
    expected = roc_auc_score(bad.labels, bad.logits, sample_weight=bad.weights)
    assert auc_estimate(bad).value == pytest.approx(expected)
    assert gained.auc.value == pytest.approx(better["auc"] - worse["auc"])
    assert gained.list_auc.value == pytest.approx(better["list_auc"] - worse["list_auc"])
    assert gained.list_ndcg.value == pytest.approx(better["list_ndcg@10"] - worse["list_ndcg@10"])
    assert gained.logloss.value == pytest.approx(1 - better["logloss"] / worse["logloss"])


@pytest.mark.parametrize("name", ["auc", "list_auc", "list_ndcg", "logloss"])
def test_a_standard_error_is_the_spread_over_samples(name):
    models = (world(1000, seed, list_length=8) for seed in range(150))
    estimates = [getattr(gains(model(0.5), model(1)), name) for model in models]
    spread = np.std([estimate.value for estimate in estimates])
    assert np.mean([estimate.error for estimate in estimates]) == pytest.approx(spread, rel=0.2)


def test_a_user_who_repeats_one_answer_counts_once():
    labels, users = np.arange(100).repeat(25) % 2, np.arange(1, 101).repeat(25)
    assert label_rate(labels, np.ones(2500), []).error == pytest.approx(0.01)
    assert label_rate(labels, np.ones(2500), [users]).error == pytest.approx(0.05)


def test_a_raw_score_is_judged_by_its_order_alone():
    labels, ratings = np.tile([0, 1], 50), np.tile([2.0, 4.5], 50)
    rows = Predictions(labels, ratings, np.ones(100), *np.zeros((3, 100), np.uint64))
    raw = of_head(rows, is_amount=False, is_raw=True)
    assert raw.known().row_metrics() == {
        "rows": 100,
        "auc": 1,
        "logloss": None,
        "calibration": None,
    }
    assert gains(raw, rows).logloss is None
    assert gains(rows, rows).logloss.value == 0
