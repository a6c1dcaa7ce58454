"""Which items each user has seen, according to live feedback."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widerank.features.forgotten import NOBODY, Forgotten, Mask
from widerank.signals.event_log import EVENT, START, Batch, Position
from widerank.signals.keyed_rows import Keys

LEAST_PAIRS = 10_000_000
"""So many of the latest pairs of a user and an item are kept, in 12 bytes each."""

_FULL_RUN = 2_000_000  # A run this long is merged no further, and is dropped whole.
_RUN_RATIO = 4  # Each shorter run is at least so many times as long as the next.
_LOW_BITS = np.uint64(0xFFFF_FFFF)


class _Run(NamedTuple):
    pairs: Keys
    """Sorted, and distinct."""
    low_bits: NDArray[np.uint32]
    """Of each pair's user. With the pair's high bits they give the user, who can so be erased."""

    @staticmethod
    def of(users: Keys, items: Keys) -> "_Run":
        pairs = _pairs(users, items)
        order = pairs.argsort()
        order = order[np.append(True, np.diff(pairs[order]) != 0)]
        return _Run(pairs[order], users[order].astype(np.uint32))

    def merged(self, other: "_Run") -> "_Run":
        places = self.pairs.searchsorted(other.pairs)
        new = self.pairs.take(places, mode="clip") != other.pairs
        places = places[new]
        return _Run(
            np.insert(self.pairs, places, other.pairs[new]),
            np.insert(self.low_bits, places, other.low_bits[new]),
        )

    def without(self, forgotten: Forgotten) -> "_Run":
        kept = ~forgotten.among(self.pairs & ~_LOW_BITS | self.low_bits)
        return _Run(self.pairs[kept], self.low_bits[kept])


class SeenItems:
    """Every event with a user counts, whatever its kind or time and whichever version is live.

    The pairs are kept in sorted runs, oldest first, which takes a third of a hash table's memory.
    A run never changes, so one thread may add while others read.
    """

    def __init__(self) -> None:
        self._runs: tuple[_Run, ...] = ()
        self._position = START
        self._forgotten = NOBODY

    def has(self, users: Keys, items: Keys) -> Mask:
        """`users` has one key for all the items, or one for each."""
        pairs = _pairs(users, items)
        found = np.zeros(len(pairs), np.bool_)
        lowest, highest = pairs.min(), pairs.max()
        for run in self._runs:
            start, stop = run.pairs.searchsorted(lowest), run.pairs.searchsorted(highest, "right")
            if start < stop:
                theirs = run.pairs[start:stop]
                found |= theirs.take(theirs.searchsorted(pairs), mode="clip") == pairs
        return found

    def add(self, batches: Sequence[Batch], position: Position) -> None:
        """`position` is where the batches end in the event log, which each version reads anew."""
        if position <= self._position:
            return
        self._position = position
        events = np.frombuffer(b"".join(batch.events for batch in batches), EVENT)
        users, items = events["user"], events["item"]
        wanted = (users != 0) & (items != 0) & ~self._forgotten.among(users)
        if wanted.any():
            self._append(_Run.of(users[wanted], items[wanted]))

    def forget(self, forgotten: Forgotten) -> None:
        """Drop these users' pairs, and add no more of theirs."""
        if forgotten is not self._forgotten:
            runs = (run.without(forgotten) for run in self._runs)
            self._runs = tuple(run for run in runs if len(run.pairs))
            self._forgotten = forgotten

    def _append(self, newest: _Run) -> None:
        runs = list(self._runs)
        while runs and len(runs[-1].pairs) < min(_FULL_RUN, _RUN_RATIO * len(newest.pairs)):
            newest = runs.pop().merged(newest)
        runs.append(newest)
        while sum(len(run.pairs) for run in runs[1:]) >= LEAST_PAIRS:
            del runs[0]
        self._runs = tuple(runs)


def _pairs(users: Keys, items: Keys) -> Keys:
    """The high bits are the user's, so that one user's pairs lie together in a run."""
    return users ^ items & _LOW_BITS
