import numpy as np
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from widerank_export.metrics import auc, calibration, gauc, list_auc, logloss, ndcg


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
    mixed = [mask for mask in groups if 0 < labels[mask].mean() < 1]
    areas = [
        roc_auc_score(labels[mask], logits[mask], sample_weight=weights[mask]) for mask in mixed
    ]
    expected = np.average(areas, weights=[weights[mask].sum() for mask in mixed])
    assert gauc(labels, logits, users, weights) == pytest.approx(expected)
    gains = [
        ndcg_score([labels[mask]], [logits[mask]], k=10) for mask in groups if labels[mask].any()
    ]
    assert ndcg(labels, logits, users) == pytest.approx(np.mean(gains))


def test_list_auc_counts_every_list_once(rows):
    labels, logits, lists, weights = rows
    masks = [lists == number for number in np.unique(lists)]
    mixed = [mask for mask in masks if 0 < labels[mask].mean() < 1]
    areas = [roc_auc_score(labels[m], logits[m], sample_weight=weights[m]) for m in mixed]
    assert list_auc(labels, logits, lists, weights) == pytest.approx(np.mean(areas))


def test_extreme_logits_give_finite_metrics():
    labels, logits = np.array([0, 1]), np.array([1000.0, -1000.0])
    assert (logloss(labels, logits), calibration(labels, logits)) == (1000, 1)
