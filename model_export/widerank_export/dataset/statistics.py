"""Samples, weights and mean outcomes of encoded rows."""

import math

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.features.spec import Floats
from widerank_export.dataset.examples import Examples

RowNumbers = NDArray[np.intp]
MOST_BLOCKS = 1 << 16
_CAPPED_SHARE = 0.001
_MOST_OF_ONE_ROW = 0.1


def weights_of(examples: Examples, index: slice | RowNumbers = slice(None)) -> Floats:
    """The weights of the rows at `index`, which are 1 if the log has none."""
    if examples.weights is None:
        return np.ones(len(examples.labels[index]), np.float32)
    return examples.weights[index]


def unit_scale(examples: Examples) -> float:
    """What makes the rows' mean weight 1, so that L1 and L2 mean the same on any scale."""
    return 1.0 if examples.weights is None else 1 / float(examples.weights.mean(dtype=np.float64))


def mean_outcome(examples: Examples, head: int, start: int = 0) -> float:
    """A head's weighted mean in the rows from `start` on. A label's is kept off 0 and 1.

    One absurd amount must not scale every prediction, so none counts for over a tenth of the rest.
    """
    outcomes = examples.column(head)[start:]
    if examples.heads[head].is_amount:
        cap = amount_cap(outcomes)
        total = np.nansum(np.minimum(outcomes, cap), dtype=np.float64)
        outcomes = np.minimum(outcomes, max(cap, _MOST_OF_ONE_ROW * total))
    known = ~np.isnan(outcomes) if examples.layout.encoder.spec.outcomes else True
    if examples.weights is None:
        mean = outcomes.mean(where=known, dtype=np.float64)
    else:
        weights = examples.weights[start:]
        total = (weights * outcomes).sum(where=outcomes > 0, dtype=np.float64)
        mean = total / weights.sum(where=known, dtype=np.float64)
    return float(mean if examples.heads[head].is_amount else np.clip(mean, 1e-7, 1 - 1e-7))


def amount_cap(amounts: Array) -> float:
    """The value to which training lowers the largest amounts. At least one must be above 0."""
    return float(np.quantile(amounts[amounts > 0], 1 - _CAPPED_SHARE, method="lower"))


def sample_rows(examples: Examples, most: int, start: int = 0) -> RowNumbers:
    """Up to `most` rows from all over the log, or its part from `start` on, in its order."""
    count = len(examples) - start
    if count <= most:
        return np.arange(start, len(examples))
    # Blocks are quicker to read than single rows. They are drawn at random, because even steps
    # could always hit the same position in a log of fixed-length lists.
    block = math.ceil(most / MOST_BLOCKS)
    blocks = np.random.default_rng(0).choice(count // block, most // block, replace=False)
    return (start + np.sort(blocks)[:, None] * block + np.arange(block)).ravel()
