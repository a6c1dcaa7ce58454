"""Metrics of one head with their standard errors, alone and as paired differences.

One user's rows are alike, as are one item's and one list's, so they say less than as many
independent rows would. An error is therefore the largest of those clustered by each.
"""

from collections.abc import Callable, Iterable

import numpy as np

from widerank.features.contract import Array
from widerank.repository.verdict import Estimate, Gains
from widerank_export.evaluation.predictions import Predictions, RawPredictions
from widerank_export.metrics import Doubles, group_aucs, group_ndcgs

_FEWEST_LISTS = 20  # With fewer, a standard error is itself mostly noise.


def label_rate(labels: Array, weights: Array, clusters: Iterable[Array]) -> Estimate | None:
    return _weighted_mean(labels, weights, clusters) if weights.any() else None


def auc_estimate(rows: Predictions) -> Estimate | None:
    return _auc_mean(rows, _wins(rows)) if _has_both_classes(rows) else None


def list_auc_estimate(rows: Predictions) -> Estimate | None:
    return _list_mean(_list_aucs(rows))


def gains(new: Predictions, old: Predictions) -> Gains:
    """How much better `new` is than `old`, which are of the same rows."""
    if not _has_both_classes(new):
        return Gains()

    def over_lists(metric: Callable[[Predictions], Doubles]) -> Estimate | None:
        return _list_mean(metric(new) - metric(old))

    before = old.losses()
    scale = max(float(np.average(before, weights=old.weights)), 1e-9)
    saved = _weighted_mean((before - new.losses()) / scale, new.weights, _clusters(new))
    return Gains(
        auc=_auc_mean(new, _wins(new) - _wins(old)),
        list_auc=over_lists(_list_aucs),
        list_ndcg=over_lists(_list_ndcgs),
        logloss=None if RawPredictions in (type(new), type(old)) else saved,
    )


def _has_both_classes(rows: Predictions) -> bool:
    return len(np.unique(rows.labels[rows.weights > 0])) == 2


def _clusters(rows: Predictions) -> list[Array]:
    return [rows.users, rows.items, rows.lists]


def _list_aucs(rows: Predictions) -> Doubles:
    listed = rows.take(rows.lists != 0)
    return group_aucs(listed.labels, listed.logits, listed.lists, listed.weights)[0]


def _list_ndcgs(rows: Predictions) -> Doubles:
    listed = rows.take(rows.lists != 0)
    return group_ndcgs(listed.labels, listed.logits, listed.lists)


def _list_mean(values: Doubles) -> Estimate | None:
    if len(values) < _FEWEST_LISTS:
        return None
    return _weighted_mean(values, np.ones(len(values)), ())


def _wins(rows: Predictions) -> Doubles:
    """For each row, the share of the other class against which it is ranked rightly."""
    wins, positive = np.empty(len(rows)), rows.labels > 0
    for in_class, signed in ((positive, rows.logits), (~positive, -rows.logits)):
        order = signed[~in_class].argsort()
        rivals = signed[~in_class][order]
        below = np.append(0, rows.weights[~in_class][order].cumsum(dtype=np.float64))
        ends = (
            rivals.searchsorted(signed[in_class], "left"),
            rivals.searchsorted(signed[in_class], "right"),
        )
        wins[in_class] = (below[ends[0]] + below[ends[1]]) / (2 * below[-1])
    return wins


def _auc_mean(rows: Predictions, wins: Doubles) -> Estimate:
    """DeLong's method: an AUC is the mean of the positives' wins, and also of the negatives'."""
    positive, weights = rows.labels > 0, rows.weights.astype(np.float64)
    shares = weights / np.where(positive, weights[positive].sum(), weights[~positive].sum())
    mean = float(shares[positive] @ wins[positive])
    return Estimate(mean, _error(shares * (wins - mean), _clusters(rows)))


def _weighted_mean(values: Array, weights: Array, clusters: Iterable[Array]) -> Estimate:
    shares = weights / weights.sum(dtype=np.float64)
    mean = float(shares @ values)
    return Estimate(mean, _error(shares * (values - mean), clusters))


def _error(influences: Doubles, clusters: Iterable[Array]) -> float:
    """From how far each row moves the estimate. A row whose cluster is 0 stands alone."""
    variances = [influences @ influences]
    for keys in clusters:
        alone = influences[keys == 0]
        places = np.unique(keys[keys != 0], return_inverse=True)[1]
        sums = np.bincount(places, influences[keys != 0])
        variances.append(alone @ alone + sums @ sums)
    return float(np.sqrt(max(variances)))
