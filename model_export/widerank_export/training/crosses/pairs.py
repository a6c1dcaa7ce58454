"""Cross-product weights as they are trained: one for each pair of values that the log repeats."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from widerank.features.contract import Rows
from widerank.features.crosses import KEY_BASE, Cross, Keys
from widerank.features.encoder import Field
from widerank.features.spec import FIRST_KNOWN, Codes
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import RowNumbers, sample_rows
from widerank_export.models.heads import head_axis
from widerank_export.training.batches import in_chunks

MOST_PAIRS = 1_000_000
"""For each cross; the most frequent are kept."""

_COUNTED_PAIRS = 60_000_000
_CHUNK_PAIRS = 2_000_000
_NO_EFFECT = 0.005  # On the logit. The report would show it as odds ×1.00.


def known_pairs(left: Codes, right: Codes, base: int = KEY_BASE) -> tuple[RowNumbers, Keys]:
    """The row and the key, `left * base + right`, of every pair of two known values."""
    if left.shape[1] == right.shape[1] == 1:
        row = np.flatnonzero((left >= FIRST_KNOWN) & (right >= FIRST_KNOWN))
        return row, left[row, 0].astype(np.int64) * base + right[row, 0]
    if left.shape[1] >= right.shape[1]:
        row, column = np.nonzero(left >= FIRST_KNOWN)
        lefts, rights = left[row, column][:, None], right[row]
    else:
        row, column = np.nonzero(right >= FIRST_KNOWN)
        lefts, rights = left[row], right[row, column][:, None]
    known = (lefts >= FIRST_KNOWN) & (rights >= FIRST_KNOWN)
    return row[known.nonzero()[0]], (lefts.astype(np.int64) * base + rights)[known]


def repeated_pairs(
    left: Field, right: Field, examples: Examples, kept: Keys, most: int = MOST_PAIRS
) -> Keys:
    """The keys of `kept` and of the pairs that occur at least twice, sorted; `most` at most.

    Memory is bounded: whenever too many distinct pairs have been seen, the rarest are dropped.
    """
    width = left.feature.width * right.feature.width
    index = sample_rows(examples, max(1, _COUNTED_PAIRS // max(width, 8)))
    keys, counts = kept, np.full(len(kept), 2.0)
    for batch in in_chunks(examples, index, max(1, _CHUNK_PAIRS // max(width, 16))):
        _, found = known_pairs(left.of(batch.rows), right.of(batch.rows))
        found, times = np.unique(found, return_counts=True)
        keys, counts = np.concatenate([keys, found]), np.concatenate([counts, times])
        if len(keys) > 6 * most:
            keys, counts = _commonest(keys, counts, 3 * most)
    keys, counts = _commonest(keys, counts, most)
    return keys[counts >= 2]


def _commonest(
    keys: Keys, counts: NDArray[np.float64], most: int
) -> tuple[Keys, NDArray[np.float64]]:
    keys, groups = np.unique(keys, return_inverse=True)
    counts = np.bincount(groups, counts, len(keys)).astype(np.float64)
    if len(keys) <= most:
        return keys, counts
    # Ties are broken at random, since keys in order would favour the lowest codes.
    lots = np.random.default_rng(0).random(len(keys))
    top = np.sort(np.argpartition(counts + lots, -most)[-most:])
    return keys[top], counts[top]


class PairWeights(nn.Module):
    """One sparse table for all the crosses, each of which has a block of rows."""

    def __init__(self, crosses: Sequence[tuple[Field, Field, Keys]], heads: int = 1) -> None:
        super().__init__()
        self.crosses = crosses
        *self.starts, rows = accumulate((len(keys) for *_, keys in crosses), initial=0)
        self.weight = nn.Parameter(torch.zeros(rows, heads))

    def forward(self, rows: Rows) -> Tensor:
        """The sum of the weights of each row's pairs: [N] or [N, heads]"""
        sums = self.weight.new_zeros(rows.size, *head_axis(self.weight.shape[1]))
        owners, places = [], []
        for (left, right, keys), start in zip(self.crosses, self.starts, strict=True):
            if len(keys):
                row, wanted = known_pairs(left.of(rows), right.of(rows))
                # In order, a search starts from where the last one ended, in cached memory.
                order = wanted.argsort()
                row, wanted = row[order], wanted[order]
                found = keys.searchsorted(wanted)
                stored = keys.take(found, mode="clip") == wanted
                owners.append(row[stored])
                places.append(found[stored] + start)
        if not owners:
            return sums
        owner, place = (
            torch.from_numpy(np.concatenate(x)).to(sums.device) for x in (owners, places)
        )
        weights = functional.embedding(place, self.weight, sparse=True)
        return sums.index_add(0, owner, weights.squeeze(1))

    def served(self) -> list[Cross]:
        """The crosses with only their non-zero pairs. One that changes no logit is left out."""
        table = self.weight.detach().cpu()
        blocks = np.split(table.squeeze(1).numpy(), self.starts[1:])
        used = np.split(table.any(1).numpy(), self.starts[1:])
        crosses = [
            Cross(left, right, keys[kept], weights[kept])
            for (left, right, keys), weights, kept in zip(self.crosses, blocks, used, strict=False)
            if kept.any()
        ]
        return [cross for cross in crosses if _largest_effect(cross) > _NO_EFFECT]


def _largest_effect(cross: Cross) -> float:
    """The most that it can add to a logit. Crossed lists give a row several pairs."""
    return float(np.abs(cross.weights).max()) * cross.left.feature.width * cross.right.feature.width
