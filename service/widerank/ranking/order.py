"""From scores to a list."""

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
"""Candidates, by their place in the request."""

_FEW = 128


def best_first(scores: NDArray[np.floating]) -> Places:
    """Ties keep their order, and NaN comes last."""
    negated = -scores
    if len(scores) <= _FEW:
        return negated.argsort(kind="stable")
    order = negated.argsort()
    ordered = negated[order]
    # On a long list the stable sort is several times slower, and needed only if there are ties.
    return negated.argsort(kind="stable") if (ordered[1:] == ordered[:-1]).any() else order


def scored_first(scores: NDArray[np.floating], places: Places, scored: int) -> Places:
    """The first `scored` of `places` by their scores, and then the rest as they stand."""
    order = places.copy()
    head = np.sort(places[:scored])  # So that ties keep the order sent.
    order[:scored] = head[best_first(scores[head])]
    return order
