"""Keeps the signals that help on the validation rows.

One logistic regression is fitted on all the signals. Leaving one out, with the others refitted, is
then a small linear solve, so no network is trained to decide.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Array

_RIDGE = 3.0
_NEWTON_STEPS = 8
_HALVINGS = 6
_LEAST_GAIN = 2e-4  # A share of the log loss.
_STANDARD_ERRORS = 2


class SignalRows(NamedTuple):
    signals: Mapping[str, Array]
    labels: Array
    """[rows, heads], with NaN where one is unknown."""
    log_q: Array
    """As `Examples.log_q`, or zeros."""

    def known(self, head: int) -> "SignalRows":
        rows = ~np.isnan(self.labels[:, head])
        signals = {name: values[rows] for name, values in self.signals.items()}
        return SignalRows(signals, self.labels[rows], self.log_q[rows])


def helpful(train: SignalRows, valid: SignalRows, required: Collection[str]) -> set[str]:
    """The signals that help any head, and the required ones."""
    heads = range(train.labels.shape[1])
    return set(required).union(*(_helpful_for(head, train, valid, required) for head in heads))


def _helpful_for(
    head: int, train: SignalRows, valid: SignalRows, required: Collection[str]
) -> set[str]:
    train, valid = train.known(head), valid.known(head)
    if not (len(train.labels) and len(valid.labels)):
        return set()
    owners = np.array(["", *(name for name, x in train.signals.items() for _ in range(x.shape[1]))])
    weights, hessian = _fit(_design(train), train.labels[:, head], train.log_q)
    design, signs = _design(valid), 1 - 2 * valid.labels[:, head].astype(np.float32)

    def losses(names: set[str]) -> Array:
        used = np.isin(owners, ["", *names])
        refitted = np.zeros(len(weights), np.float32)
        refitted[used] = np.linalg.solve(hessian[np.ix_(used, used)], (hessian @ weights)[used])
        return np.asarray(np.logaddexp(0, signs * (design @ refitted)))

    kept = set(train.signals)
    while optional := sorted(kept.difference(required)):
        with_all = losses(kept)
        margins = {name: _margin(losses(kept - {name}) - with_all, with_all) for name in optional}
        weakest = min(margins, key=margins.__getitem__)
        if margins[weakest] > 0:
            break
        kept.remove(weakest)
    return kept


def _margin(gains: Array, losses: Array) -> float:
    """A signal's mean gain, less the least gain that is both significant and worth serving."""
    chance = _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    return float(gains.mean() - max(chance, _LEAST_GAIN * losses.mean()))


def _design(sample: SignalRows) -> Array:
    return np.hstack([np.ones((len(sample.labels), 1), np.float32), *sample.signals.values()])


def _fit(design: Array, labels: Array, log_q: Array) -> tuple[Array, Array]:
    """A ridge regression's weights, and the Hessian of its loss there."""
    ridge = np.append(1e-6, np.full(design.shape[1] - 1, _RIDGE))
    rate = (labels.sum() + 1) / (len(labels) + 2)
    weights = np.append(np.log(rate / (1 - rate)), np.zeros(design.shape[1] - 1))

    def loss(tried: Array) -> float:
        margins = (1 - 2 * labels) * (design @ tried.astype(np.float32) - log_q)
        return float(np.logaddexp(0, margins).sum(dtype=np.float64) + ridge @ tried**2 / 2)

    for _ in range(_NEWTON_STEPS):
        logits = design @ weights.astype(np.float32) - log_q
        chances = 1 / (1 + np.exp(-np.clip(logits, -20, 20)))
        hessian = design.T @ (design * (chances * (1 - chances))[:, None]) + np.diag(ridge)
        step = np.linalg.solve(hessian, design.T @ (labels - chances) - ridge * weights)
        # With a strong signal a full step can overshoot, and make every signal look useless.
        weights = min((weights + step / 2**halving for halving in range(_HALVINGS)), key=loss)
    return weights, hessian
