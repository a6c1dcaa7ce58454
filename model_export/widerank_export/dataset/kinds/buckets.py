"""Quantile buckets for a column of any length, in bounded memory."""

import numpy as np

from widerank_export.formats.cells import Doubles, Integers

_KEPT = 1 << 14


class Histogram:
    """Counts of distinct numbers: exact up to some 65,000 of them, then merged with neighbours."""

    def __init__(self) -> None:
        self.values: Doubles = np.empty(0)
        self._counts: Doubles = np.empty(0)

    def add(self, numbers: Doubles, counts: Integers) -> None:
        used = np.isfinite(numbers) & (counts > 0)
        self.values, places = np.unique(np.append(self.values, numbers[used]), return_inverse=True)
        self._counts = np.bincount(places, np.append(self._counts, counts[used])).astype(np.float64)
        if len(self.values) > 4 * _KEPT:
            starts = _starts(self._counts, _KEPT)
            self.values, self._counts = self.values[starts], np.add.reduceat(self._counts, starts)

    def edges(self, buckets: int) -> tuple[float, ...]:
        """Edges lie between values, so that rounding to float32 moves none to another bucket."""
        starts = _starts(self._counts, buckets)[1:]
        below, above = self.values[starts - 1], self.values[starts]
        middles = below / 2 + above / 2
        return tuple(np.where(middles > below, middles, above).tolist())


def _starts(counts: Doubles, groups: int) -> Integers:
    """Where to cut into at most `groups` runs of like mass.

    A value heavier than a fair share gets a run to itself, and the others share the rest, so
    that a column of 99% zeros still has its remaining 1% finely divided.
    """
    if len(counts) <= groups:
        return np.arange(len(counts))
    falling = np.sort(counts)[::-1]
    lighter = falling[::-1].cumsum()[::-1][:groups]
    shares = lighter / np.arange(groups, 0, -1)
    share = shares[np.argmax(falling[:groups] <= shares)]
    mass = np.minimum(counts, share) / share
    heavy = counts > share
    # A run starts where the middle of a value's mass passes a whole number of shares.
    cuts = np.diff(np.floor(mass.cumsum() - mass / 2), prepend=-1) > 0
    forced = heavy | np.concatenate([[True], heavy[:-1]])
    optional = np.flatnonzero(cuts & ~forced)
    room = groups - int(forced.sum())
    if room < 0:
        return np.flatnonzero(cuts)
    if len(optional) > room:
        optional = optional[np.linspace(0, len(optional) - 1, room).round().astype(np.intp)]
    return np.union1d(np.flatnonzero(forced), optional)
