"""Ranking metrics on arrays. Each is None where it is undefined, such as AUC on one class.

`labels` are 0 or 1. `scores` are anything that orders rows; `logits` must be logits. A row's
group is any integer, usually its user or its list.
"""

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array

Doubles = NDArray[np.float64]
Metrics = dict[str, float | None]


def classes(outcomes: Array, is_amount: bool) -> Array:
    """A head's outcomes as labels: an amount is positive above its mean. NaN stays NaN."""
    known = ~np.isnan(outcomes)
    if not is_amount or not known.any():
        return outcomes
    mean = outcomes[known].mean(dtype=np.float64)
    return np.where(known, outcomes > mean, np.nan).astype(np.float32)


def auc(labels: Array, scores: Array, weights: Array | None = None) -> float | None:
    """The chance that a positive row outscores a negative one, a tie counting half."""
    return gauc(labels, scores, None, weights)


def gauc(
    labels: Array, scores: Array, groups: Array | None, weights: Array | None = None
) -> float | None:
    """The mean AUC of the groups that have both classes, each weighted by its rows."""
    areas, sizes = group_aucs(labels, scores, groups, weights)
    return float(np.average(areas, weights=sizes)) if len(areas) else None


def list_auc(
    labels: Array, scores: Array, lists: Array, weights: Array | None = None
) -> float | None:
    """The mean AUC of the lists that have both classes. A long list counts as a short one does."""
    areas, _ = group_aucs(labels, scores, lists, weights)
    return float(areas.mean()) if len(areas) else None


def ndcg(labels: Array, scores: Array, groups: Array, k: int = 10) -> float | None:
    """The mean NDCG@k of the groups that have a positive row."""
    values = group_ndcgs(labels, scores, groups, k)
    return float(values.mean()) if len(values) else None


def group_aucs(
    labels: Array, scores: Array, groups: Array | None, weights: Array | None = None
) -> tuple[Doubles, Doubles]:
    """The AUC and the weight of each group that has both classes, in the order of their numbers."""
    if not len(labels):
        return np.empty(0), np.empty(0)
    order, ties, firsts = _rank(scores, groups)
    weight = np.ones(len(order)) if weights is None else weights[order].astype(np.float64)
    positive = np.add.reduceat(weight * (labels[order] != 0), ties)
    negative = np.add.reduceat(weight * (labels[order] == 0), ties)
    above = _before(positive, firsts) + positive / 2
    positives, negatives = np.add.reduceat(positive, firsts), np.add.reduceat(negative, firsts)
    both = (positives > 0) & (negatives > 0)
    areas = np.add.reduceat(above * negative, firsts)[both] / (positives * negatives)[both]
    return areas, (positives + negatives)[both]


def group_ndcgs(labels: Array, scores: Array, groups: Array, k: int = 10) -> Doubles:
    """The NDCG@k of each group that has a positive row, in order. Tied rows share their gain."""
    if not np.any(labels):
        return np.empty(0)
    order, ties, firsts = _rank(scores, groups)
    sizes = np.diff(ties, append=len(order)).astype(np.float64)
    gains = np.add.reduceat((labels[order] != 0).astype(np.float64), ties)
    discounts = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(2, k + 2)))])

    def top(places: Doubles) -> Doubles:
        return discounts[np.minimum(places, k).astype(np.intp)]

    start = _before(sizes, firsts)
    found = np.add.reduceat(gains / sizes * (top(start + sizes) - top(start)), firsts)
    best = top(np.add.reduceat(gains, firsts))
    return found[best > 0] / best[best > 0]


def logloss(labels: Array, logits: Array, weights: Array | None = None) -> float | None:
    if not len(labels) or (weights is not None and not weights.any()):
        return None
    return float(np.average(log_losses(labels, logits), weights=weights))


def log_losses(labels: Array, logits: Array) -> Doubles:
    return np.asarray(np.logaddexp(0, np.where(labels, -logits, logits).astype(np.float64)))


def calibration(labels: Array, logits: Array, weights: Array | None = None) -> float | None:
    """Predicted positives over actual ones: 1 is right, and more is too hopeful."""
    weight = 1.0 if weights is None else weights.astype(np.float64)
    actual = np.sum(weight * (labels != 0))
    predicted = np.sum(weight * np.exp(-np.logaddexp(0, -logits.astype(np.float64))))
    return float(predicted / actual) if actual else None


def deviances(amounts: Array, logits: Array) -> Doubles:
    """Each row's Tweedie deviance of power 1.5. An amount's logit is the log of its prediction."""
    roots = np.exp(logits.astype(np.float64).clip(-100, 100) / 2)
    return np.asarray(4 * (np.sqrt(amounts, dtype=np.float64) - roots) ** 2 / roots)


def spearman(amounts: Array, scores: Array) -> float | None:
    """The correlation of the two orders. Tied rows share their mean rank."""
    ranks = []
    for values in (amounts, scores):
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return None
        ranks.append((counts.cumsum() - counts / 2)[places])
    return float(np.corrcoef(*ranks)[0, 1])


def _rank(scores: Array, groups: Array | None) -> tuple[Array, Array, Array]:
    """Rows by group and falling score, where each run of ties starts, and each group's first."""
    order = np.argsort(scores)[::-1]
    opens = np.zeros(len(order), np.bool_)
    opens[0] = True
    if groups is not None:
        order = order[np.argsort(groups[order], kind="stable")]
        opens[1:] = groups[order[1:]] != groups[order[:-1]]
    ranked = scores[order]
    ties = np.flatnonzero(opens | np.concatenate([[True], ranked[1:] != ranked[:-1]]))
    return order, ties, np.flatnonzero(opens[ties])


def _before(amounts: Doubles, firsts: Array) -> Doubles:
    """The sum of the earlier amounts in the same group."""
    earlier = np.cumsum(amounts) - amounts
    within: Doubles = earlier - np.repeat(earlier[firsts], np.diff(firsts, append=len(amounts)))
    return within
