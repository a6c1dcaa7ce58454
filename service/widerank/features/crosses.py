"""Cross-product features: a weight for each pair of two features' values."""

import math
import threading
from collections.abc import Sequence
from functools import cached_property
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

# There are two ways to find a request's weights: search for each pair, or spread all the stored
# pairs of the shared left values over an array by right code. Spreading one stored weight costs
# about this fraction of searching for one pair.
_SPREAD_COST = 1 / 8
_FEW_STORED = 200  # Spreading so many costs less than starting a search.
_MOST_PAIRS = 1 << 20  # In memory at once.


def pair_keys(left: Codes, right: Codes) -> Keys:
    """The key of every pair in each row: [rows, a] and [rows, b] give [rows, a * b]."""
    keys = left.astype(np.int64)[:, :, None] * KEY_BASE + right[:, None, :]
    return keys.reshape(len(keys), left.shape[1] * right.shape[1])


class Cross:
    """The pairs that weigh anything. Any other pair weighs exactly 0.

    `keys` are sorted, and none has a MISSING or UNKNOWN half. `left` comes before `right` in
    `Encoder.fields`, so that it is the one which a request's candidates share. `weights` are
    [pairs, heads], or [pairs] if there is one head.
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

    def add_to(self, logits: Logits, rows: Rows) -> None:
        """Add the weights of the pairs in each row to that row's logits."""
        left, right = self.left.of(rows.tensors), self.right.of(rows.tensors)
        if len(left) == 1:
            stored = self._stored_pairs(
                left[0], _FEW_STORED + left.size * right.size / _SPREAD_COST
            )
            if stored is not None:
                if len(stored) and len(right):
                    logits += self._spread(stored, right).reshape(len(right), -1)
                return
        step = max(1, _MOST_PAIRS // (left.shape[1] * right.shape[1]))
        for start in range(0, len(logits), step):
            part = slice(start, start + step)
            keys = pair_keys(
                *(codes if len(codes) == 1 else codes[part] for codes in (left, right))
            )
            logits[part] += self.lookup(keys).sum(1, dtype=np.float64).reshape(len(keys), -1)

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        """By left code, where its pairs start. The last two entries stand for any higher code."""
        highest = self.keys.item(-1) // KEY_BASE if len(self.keys) else 0
        return self.keys.searchsorted(np.arange(highest + 3) * KEY_BASE)

    def _stored_pairs(self, codes: Codes, most: float) -> NDArray[np.intp] | None:
        """The places of the pairs that have these left codes, unless they are over `most`."""
        starts = self._starts
        if len(codes) == 1:
            code = min(codes.item(), len(starts) - 2)
            start, stop = starts.item(code), starts.item(code + 1)
            return np.arange(start, stop) if stop - start <= most else None
        stops = starts[1:].take(codes, mode="clip")
        counts = stops - starts.take(codes, mode="clip")
        ends = counts.cumsum()
        total = ends.item(-1)
        return np.arange(total) + (stops - ends).repeat(counts) if total <= most else None

    def _spread(self, places: NDArray[np.intp], right: Codes) -> NDArray[np.float64]:
        """Add up the shared values' weights by right code, once, and let each row read its own."""
        if not hasattr(self._scratch, "totals"):
            self._scratch.totals = np.zeros((self.right.codec.size, *self.weights.shape[1:]))
        totals: NDArray[np.float64] = self._scratch.totals
        codes = self.keys.take(places) & (KEY_BASE - 1)
        np.add.at(totals, codes, self.weights.take(places, 0).astype(np.float64))
        sums: NDArray[np.float64] = (
            totals.take(right[:, 0], 0) if right.shape[1] == 1 else totals.take(right, 0).sum(1)
        )
        totals[codes] = 0
        return sums


def cross_logits(crosses: Sequence[Cross], rows: Rows) -> Logits:
    """What all of a model's crosses add to each row's logits. With none, it is one column of 0."""
    heads = math.prod(crosses[0].weights.shape[1:]) if crosses else 1
    logits = np.zeros((rows.size, heads))
    for cross in crosses:
        cross.add_to(logits, rows)
    return logits
