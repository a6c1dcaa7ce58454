"""From logits to what each head predicts."""

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Contract, Logits

Predictions = NDArray[np.float64]
"""[rows, heads]: a probability, an amount's expected value, or a raw score."""

_LARGEST_EXPONENT = 700  # A little more overflows a float64.


def probabilities(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """In float64, since float32 would make close logits far from 0 tie, or even swap."""
    odds_against: NDArray[np.float64] = np.exp(np.minimum(-logits, _LARGEST_EXPONENT))
    return 1 / (1 + odds_against)


def predictions(contract: Contract, logits: Logits) -> Predictions:
    """Every head's prediction. Each rises with its logit, and is NaN only where that is."""
    predicted = probabilities(logits)
    for name in contract.amounts:
        head = contract.heads.index(name)
        predicted[:, head] = np.exp(np.minimum(logits[:, head], _LARGEST_EXPONENT))
    for name in contract.raw:
        head = contract.heads.index(name)
        predicted[:, head] = logits[:, head]
    return predicted
