"""The last step of training: making the served predictions add up to the outcomes."""

import math

import numpy as np
import torch

from widerank.ranking.heads import probabilities
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import mean_outcome, sample_rows, weights_of
from widerank_export.formats.cells import Doubles
from widerank_export.training.learner import Learner

_SCORED_ROWS = 50_000
_FEWEST_OF_A_CLASS = 1_000  # Which gives a rate to within 3%.


@torch.no_grad()
def calibrate(learner: Learner, examples: Examples) -> None:
    """Move each head's intercept until its mean prediction is the training rows' mean outcome.

    Dropout, averaging, capping amounts and leaving the position out each shift it a little.
    """
    starts = [_first_recent(examples, head) for head in range(len(examples.heads))]
    for start in set(starts):
        index = sample_rows(examples, _SCORED_ROWS, start)
        logits = learner.logits(examples, index, positioned=False).reshape(len(index), -1)
        for place in (place for place, first in enumerate(starts) if first == start):
            weights = weights_of(examples, index).astype(np.float64)
            known = weights * ~np.isnan(examples.column(place)[index])
            weights = known if known.any() else weights
            mean, column = mean_outcome(examples, place, start), logits[:, place].astype(np.float64)
            shift = _amount_shift if examples.heads[place].is_amount else _label_shift
            learner.served.intercept.view(-1)[place].add_(shift(column, weights, mean))


def _amount_shift(logits: Doubles, weights: Doubles, mean: float) -> float:
    return math.log(mean / np.average(np.exp(logits), weights=weights))


def _label_shift(logits: Doubles, weights: Doubles, rate: float) -> float:
    low, high = -10.0, 10.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        too_low = weights @ probabilities(logits + middle) < rate * weights.sum()
        low, high = (middle, high) if too_low else (low, middle)
    return low


def _first_recent(examples: Examples, head: int) -> int:
    """Where the latest third starts, since rates drift; 0 if there are no times or too few rows.

    A shorter span would follow the hour of the day, or the day of the week.
    """
    if examples.times is None:
        return 0
    start = len(examples) * 2 // 3
    counted = examples.column(head)[start:][weights_of(examples, slice(start, None)) > 0]
    rarer = np.count_nonzero(counted > 0)
    if not examples.heads[head].is_amount:
        rarer = min(rarer, np.count_nonzero(counted == 0))
    return start if rarer >= _FEWEST_OF_A_CLASS else 0
