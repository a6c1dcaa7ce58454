"""Whether a column of the log describes the user, the item, or each impression."""

from collections.abc import Mapping

import numpy as np

from widerank.features.spec import Side
from widerank_export.formats.cells import Doubles, Integers

_EVIDENCE = 3
"""A value that never changes proves nothing, unless chance would have changed it this often."""
_NEIGHBOURS = 0.1
_RANDOM_PAIRS = 0.6


class Repeats:
    """Pairs of rows that share an id. An id that occurs once is in none, and so proves nothing."""

    def __init__(self, ids: Integers, times: Doubles | None) -> None:
        """An id below 0 is missing."""
        order = np.arange(len(ids)) if times is None else np.argsort(times, kind="stable")
        shuffled = np.random.default_rng(0).permutation(len(ids))
        self.neighbours = _pairs(ids, order, times)
        self.random_pairs = _pairs(ids, shuffled, times)

    def change(self, values: Integers) -> float | None:
        """How often an id's value changes, relative to chance; None if it changes too often.

        A price may change now and then. The hour also seldom changes between a user's
        neighbouring rows, but it differs as often as chance between any two of them.
        """
        neighbours = _change(values, self.neighbours)
        if neighbours is None or neighbours > _NEIGHBOURS:
            return None
        at_random = _change(values, self.random_pairs)
        return None if at_random is None or at_random > _RANDOM_PAIRS else at_random


def infer_side(values: Integers, repeats: Mapping[Side, Repeats]) -> Side:
    """`values` numbers each row's value, below 0 where the row's file lacks the column."""
    changes = {
        side: change
        for side, pairs in repeats.items()
        if (change := pairs.change(values)) is not None
    }
    return min(changes, key=changes.__getitem__, default=Side.IMPRESSION)


def _change(values: Integers, pairs: Integers) -> float | None:
    """The number of pairs that differ, divided by the number expected by chance.

    None if too few are expected for that to mean anything.
    """
    both = values.take(pairs)
    if both.min(initial=0) < 0:
        both = both[:, (both >= 0).all(0)]
    shares = np.bincount(both.ravel()) / max(both.size, 1)
    expected = both.shape[1] * (1 - np.square(shares).sum())
    return float(np.count_nonzero(both[0] != both[1]) / expected) if expected >= _EVIDENCE else None


def _pairs(ids: Integers, order: Integers, times: Doubles | None) -> Integers:
    order = order[np.argsort(ids[order], kind="stable")]
    pairs = np.stack([order[:-1], order[1:]])
    pairs = pairs[:, (ids[pairs[0]] == ids[pairs[1]]) & (ids[pairs[0]] >= 0)]
    if times is not None:
        # Rows of one request share everything but the item, so prefer pairs from two requests.
        apart = times[pairs[0]] != times[pairs[1]]
        if apart.sum() >= 10 * _EVIDENCE:
            return pairs[:, apart]
    return pairs
