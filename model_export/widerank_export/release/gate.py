"""Decides whether a new version may replace the live one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widerank.errors import WiderankError
from widerank.repository.repository import Repository
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.evaluate import validation_logits
from widerank_export.formats.cells import Doubles, Mask
from widerank_export.metrics import Metrics, measure
from widerank_export.release.trained_rows import trained_on
from widerank_export.training.batches import weights_of

AUC_MARGIN = 0.003
LOGLOSS_MARGIN = 0.02
"""A share of the live version's log loss."""
STANDARD_ERRORS = 2.5

# On fewer, a standard error is itself mostly noise.
_FEWEST_ROWS = 30
_FEWEST_OF_A_CLASS = 10
_FEWEST_FRESH_ROWS = 100


@dataclass(frozen=True)
class Comparison:
    """The live version on the new one's validation rows."""

    live: int
    metrics: Metrics
    """Empty if it could not score them."""
    worse: bool
    reason: str


def compare(repository: Repository, live: int, data: Prepared, logits: Doubles) -> Comparison:
    """`logits` are the new version's. A live version that is broken holds nothing back."""
    try:
        version = repository.open(live)
        theirs, trained = validation_logits(version, data), trained_on(version, data)
    except WiderankError as error:
        return Comparison(live, {}, False, f"version {live} cannot score these rows: {error}")
    metrics = measure(data.valid.labels, theirs, data.valid.users, data.valid.weights)
    weights, fresh = weights_of(data.valid).astype(np.float64), np.count_nonzero(~trained)
    # With too few left, an unfair test is safer than none.
    fair = fresh >= _FEWEST_FRESH_ROWS
    faults = clearly_worse(data.valid.labels, weights * ~(trained & fair), logits, theirs)
    reason = " and ".join(faults) or f"not clearly worse than version {live}"
    if trained.any() and fair:
        reason += f", on the {fresh:,} validation rows that version {live} did not train on"
    elif trained.any():
        reason += f"; version {live} trained on nearly all these validation rows, which favours it"
    return Comparison(live, metrics, bool(faults), reason)


def clearly_worse(
    labels: NDArray[np.uint8], weights: Doubles, new: Doubles, old: Doubles
) -> list[str]:
    """How `new` falls short by more than a margin for the seed, plus one for the choice of rows."""
    positive = labels > 0
    if np.count_nonzero(weights) < _FEWEST_ROWS:
        return []
    faults = []
    if min(np.count_nonzero(weights[own]) for own in (positive, ~positive)) >= _FEWEST_OF_A_CLASS:
        # DeLong's paired test: an AUC is a mean over the positives, and also over the negatives.
        lost = _wins(old, positive, weights) - _wins(new, positive, weights)
        (drop, first), (_, second) = (_mean(lost[s], weights[s]) for s in (positive, ~positive))
        if drop > (allowed := AUC_MARGIN + STANDARD_ERRORS * np.hypot(first, second)):
            faults.append(f"AUC is {drop:.4f} lower (up to {allowed:.4f} could be chance)")
    after, before = (np.logaddexp(0, np.where(positive, -x, x)) for x in (new, old))
    rise, error = _mean(after - before, weights)
    if rise > (allowed := LOGLOSS_MARGIN * _mean(before, weights)[0] + STANDARD_ERRORS * error):
        faults.append(f"log loss is {rise:.4f} higher (up to {allowed:.4f} could be chance)")
    return faults


def _wins(scores: Doubles, positive: Mask, weights: Doubles) -> Doubles:
    """For each row, the share of the other class against which it is ranked rightly."""
    wins = np.empty(len(scores))
    for own, signed in ((positive, scores), (~positive, -scores)):
        order = signed[~own].argsort()
        rivals, below = signed[~own][order], np.append(0, weights[~own][order].cumsum())
        ends = rivals.searchsorted(signed[own], "left"), rivals.searchsorted(signed[own], "right")
        wins[own] = (below[ends[0]] + below[ends[1]]) / (2 * below[-1])
    return wins


def _mean(values: Doubles, weights: Doubles) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(np.linalg.norm(shares * (values - mean)))
