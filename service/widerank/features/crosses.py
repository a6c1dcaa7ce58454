"""Cross-product features: a weight for each pair of two features' values."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widerank.features.arrays import map_array
from widerank.features.contract import Logits, Rows
from widerank.features.encoder import Field
from widerank.features.spec import Codes, Floats

Keys = NDArray[np.int64]

KEY_BASE = 1 << 32
"""A pair's key is `left * KEY_BASE + right`."""

# Spreading one stored weight costs about this fraction of searching for one pair.
_SPREAD_COST = 1 / 8
_FEW_PAIRS = 100
_MOST_PAIRS = 1 << 20  # In memory at once.


def pair_keys(left: Codes, right: Codes) -> Keys:
    """The key of every pair in each row: [rows, a] and [rows, b] give [rows, a * b]."""
    keys = left.astype(np.int64)[:, :, None] * KEY_BASE + right[:, None, :]
    return keys.reshape(len(keys), left.shape[1] * right.shape[1])


class Cross:
    """The pairs that weigh anything. Any other pair weighs exactly 0.

    `keys` are sorted, and none has a MISSING or UNKNOWN half. `left` comes before `right` in
    `Encoder.fields`, so that it is the one which a request's candidates share. `weights` are
    [pairs, heads], or [pairs] if there is one head, and so is what the methods give for each row.
    """

    def __init__(self, left: Field, right: Field, keys: Keys, weights: Floats) -> None:
        self.left = left
        self.right = right
        self.keys = keys
        self.weights = weights
        self._scratch = threading.local()

    @classmethod
    def open(cls, left: Field, right: Field, folder: Path) -> Self:
        return cls(left, right, map_array(folder / "keys.npy"), map_array(folder / "weights.npy"))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "keys.npy", self.keys)
        np.save(folder / "weights.npy", self.weights)

    def lookup(self, keys: Keys) -> Floats:
        """The weight of each key, with a last axis for the heads if there are several."""
        if not len(self.keys):
            return np.zeros(keys.shape + self.weights.shape[1:], np.float32)
        places = self.keys.searchsorted(keys)
        found = self.keys.take(places, mode="clip") == keys
        weights: Floats = self.weights.take(places, 0, mode="clip")
        weights *= found if weights.ndim == found.ndim else found[..., None]
        return weights

    def logits(self, rows: Rows) -> NDArray[np.float64]:
        """The sum of the weights of the pairs in each row."""
        left, right = self.left.of(rows), self.right.of(rows)
        if len(left) == 1:
            left = left[:, : max(1, np.count_nonzero(left))]
            if left.size * right.size > _FEW_PAIRS and (left.size > 1 or right.shape[1] > 1):
                firsts = left[0].astype(np.int64) * KEY_BASE
                starts = self.keys.searchsorted(firsts)
                counts = self.keys.searchsorted(firsts + KEY_BASE) - starts
                if counts.sum() * _SPREAD_COST < left.size * right.size:
                    return self._spread(starts, counts, right)
        step = max(1, _MOST_PAIRS // (left.shape[1] * right.shape[1]))
        if max(len(left), len(right)) > step:
            parts = (rows.take(slice(at, at + step)) for at in range(0, rows.size, step))
            return np.concatenate([self.logits(part) for part in parts])
        sums: NDArray[np.float64] = self.lookup(pair_keys(left, right)).sum(1, dtype=np.float64)
        return sums

    def _spread(
        self, starts: NDArray[np.intp], counts: NDArray[np.intp], right: Codes
    ) -> NDArray[np.float64]:
        """Add up the shared values' weights by right code, once, and let each row read its own."""
        if not hasattr(self._scratch, "totals"):
            self._scratch.totals = np.zeros((self.right.codec.size, *self.weights.shape[1:]))
        totals: NDArray[np.float64] = self._scratch.totals
        ends = counts.cumsum()
        places = np.arange(ends[-1]) + (starts + counts - ends).repeat(counts)
        codes = self.keys.take(places) & (KEY_BASE - 1)
        np.add.at(totals, codes, self.weights.take(places, 0).astype(np.float64))
        sums: NDArray[np.float64] = totals.take(right, 0).sum(1)
        totals[codes] = 0
        return sums


def cross_logits(crosses: Iterable[Cross], rows: Rows) -> Logits:
    """What all of a model's crosses add to each row's logits. With none, it is one column of 0."""
    logits = np.zeros((rows.size, 1))
    for cross in crosses:
        sums = cross.logits(rows)
        logits = logits + (sums if sums.ndim == 2 else sums[:, None])
    return logits
