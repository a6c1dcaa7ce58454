import numpy as np
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from widerank_export.metrics import auc, calibration, gauc, logloss, measure, ndcg


@pytest.fixture(params=[0, 1, 8], ids=lambda digits: f"{digits} digits")
def rows(request):
    """Labels, logits that tie more the fewer digits they have, users and weights."""
    draw = np.random.default_rng(request.param)
    logits = draw.normal(-1, 1.5, 600).round(request.param)
    labels = (draw.logistic(size=600) < logits).astype(np.uint8)
    return labels, logits, (40 * draw.random(600) ** 2).astype(int) + 1, draw.random(600)


@pytest.mark.parametrize("weighted", [False, True])
def test_auc_and_log_loss_match_scikit_learn(rows, weighted):
    labels, logits, _, weights = rows
    weights = weights if weighted else None
    chances = 1 / (1 + np.exp(-logits))
    area = roc_auc_score(labels, logits, sample_weight=weights)
    assert auc(labels, logits, weights) == pytest.approx(area)
    loss = log_loss(labels, chances, sample_weight=weights)
    assert logloss(labels, logits, weights) == pytest.approx(loss)
    ratio = np.average(chances, weights=weights) / np.average(labels, weights=weights)
    assert calibration(labels, logits, weights) == pytest.approx(ratio)


def test_per_user_metrics_match_scikit_learn_user_by_user(rows):
    labels, logits, users, weights = rows
    groups = [users == user for user in np.unique(users)]
    mixed = [own for own in groups if 0 < labels[own].mean() < 1]
    areas = [roc_auc_score(labels[own], logits[own], sample_weight=weights[own]) for own in mixed]
    expected = np.average(areas, weights=[weights[own].sum() for own in mixed])
    assert gauc(labels, logits, users, weights) == pytest.approx(expected)
    gains = [ndcg_score([labels[own]], [logits[own]], k=10) for own in groups if labels[own].any()]
    assert ndcg(labels, logits, users) == pytest.approx(np.mean(gains))


def test_rows_without_a_user_form_no_group():
    labels, logits = np.array([1, 0, 1, 0]), np.array([1.0, 0, 0, 1])
    assert measure(labels, logits, np.array([3, 3, 0, 0]))["gauc"] == 1
    assert measure(labels, logits)["gauc"] is measure(labels, logits)["ndcg@10"] is None


def test_what_is_undefined_is_none():
    nothing = dict.fromkeys(["auc", "logloss", "gauc", "ndcg@10", "calibration"])
    assert measure(np.empty(0), np.empty(0), np.empty(0)) == nothing | {"rows": 0}
    negatives = measure(np.zeros(2), np.zeros(2), np.ones(2))
    assert negatives == nothing | {"rows": 2, "logloss": pytest.approx(np.log(2))}


def test_extreme_logits_give_finite_metrics():
    metrics = measure(np.array([0, 1]), np.array([1000.0, -1000.0]))
    assert (metrics["logloss"], metrics["calibration"]) == (1000, 1)
