"""Maximal marginal relevance (Carbonell and Goldstein, 1998), over candidates' categories."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.ranking.columns import SEVERAL
from widerank.ranking.order import Places

POSITIONS = 100
POOL = 500
"""The first POSITIONS of a list are diversified, with the best POOL candidates."""


class Diversity:
    """A candidate is worth `(1 - weight) * relevance - weight * similarity`.

    Relevance is the score, scaled to run from 0 to 1 over the pool. Similarity is to the most
    similar item placed so far: the cosine between their sets of categories.
    """

    def __init__(
        self, weight: float, order: Places, scores: NDArray[np.float64], columns: Sequence[Array]
    ) -> None:
        """`columns` have keys or tokens for each candidate.

        An unscored candidate has relevance 0.
        """
        self._weight = weight
        self._lists = lists = [column for column in columns if column.dtype == object]
        keys = [column for column in columns if column.dtype != object]
        self._keys = np.array(keys, np.int64).reshape(len(keys), len(scores))
        self._pool = pool = order[:POOL]
        self._rest = order[POOL:]
        above_lowest = np.nan_to_num(scores[pool] - np.fmin.reduce(scores[pool], initial=np.inf))
        self._relevance = above_lowest / (above_lowest.max(initial=0) or 1)
        self._similarity = np.zeros(len(pool))
        self._waiting = np.ones(len(scores), np.bool_)
        self._pool_keys = self._keys[:, pool]
        numbers = count()
        self._codes: list[dict[str, int]] = [defaultdict(numbers.__next__) for _ in lists]
        owners, categories = [np.zeros(0, np.intp)], []
        for codes, column in zip(self._codes, lists, strict=True):
            rows = column[pool].tolist()
            owners.append(np.arange(len(pool)).repeat(list(map(len, rows))))
            categories += list(map(codes.__getitem__, chain.from_iterable(rows)))
        every_owner = np.concatenate(owners)
        sizes = np.count_nonzero(self._pool_keys, 0) + np.bincount(every_owner, minlength=len(pool))
        self._sizes = np.maximum(sizes, 1)
        by_category = np.argsort(categories)
        self._holders = every_owner[by_category]
        self._starts = [0, *np.bincount(np.array(categories, np.intp)).cumsum().tolist()]
        """Category c of the lists is held by `_holders[_starts[c] : _starts[c + 1]]`."""

    def add(self, place: int) -> None:
        """Take note of an item that was put in the list."""
        self._waiting[place] = False
        keys = self._keys[:, place]
        size, shared = np.count_nonzero(keys), []
        # No candidate has SEVERAL as a key here, so a missing value matches none.
        counts = (self._pool_keys == np.where(keys, keys, SEVERAL)[:, None]).sum(0, np.int32)
        for codes, column in zip(self._codes, self._lists, strict=True):
            size += len(column[place])
            for code in map(codes.get, column[place]):
                if code is not None:
                    shared.append(self._holders[self._starts[code] : self._starts[code + 1]])
        if shared:
            counts = counts + np.bincount(np.concatenate(shared), minlength=len(self._pool))
        if size:
            np.maximum(self._similarity, counts / np.sqrt(self._sizes * size), out=self._similarity)

    def drop(self, places: list[int]) -> None:
        """Leave out candidates that can never be put in the list."""
        self._waiting[places] = False

    def order(self) -> Places:
        """The candidates that are not yet in the list, by what they are now worth."""
        worth = (1 - self._weight) * self._relevance - self._weight * self._similarity
        order = np.append(self._pool[(-worth).argsort(kind="stable")], self._rest)
        waiting: Places = order[self._waiting[order]]
        return waiting
