"""The last step of training: making the served probabilities add up to the positives."""

import numpy as np
import torch

from widerank.ranking.heads import probabilities
from widerank_export.dataset.examples import Examples
from widerank_export.training.batches import positive_rate, spread, weights_of
from widerank_export.training.learner import Learner

_SCORED_ROWS = 50_000
_FEWEST_OF_A_CLASS = 1_000  # Which gives a rate to within 3%.


@torch.no_grad()
def calibrate(learner: Learner, examples: Examples) -> None:
    """Move the intercept until the mean probability is the training rows' positive rate.

    Dropout, averaging and leaving the position out each shift it a little.
    """
    start = _first_recent(examples)
    index = spread(examples, _SCORED_ROWS, start)
    logits = learner.logits(examples, index, positioned=False).astype(np.float64)
    weights, rate = weights_of(examples, index).astype(np.float64), positive_rate(examples, start)
    low, high = -10.0, 10.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        too_low = weights @ probabilities(logits + middle) < rate * weights.sum()
        low, high = (middle, high) if too_low else (low, middle)
    learner.served.intercept.add_(low)


def _first_recent(examples: Examples) -> int:
    """Where the latest third starts, since rates drift; 0 if there are no times or too few rows.

    A shorter span would follow the hour of the day, or the day of the week.
    """
    if examples.times is None:
        return 0
    start = len(examples) * 2 // 3
    counted = examples.labels[start:][weights_of(examples, slice(start, None)) > 0]
    positives = np.count_nonzero(counted)
    return start if min(positives, len(counted) - positives) >= _FEWEST_OF_A_CLASS else 0
