"""Exponentially decayed counts of events, by key.

A key's row holds the times of its latest and its first event, and then a count for each kind of
event and each half-life, as of the latest event. Merging two rows gives the same result in either
order, so events may come late or out of order. Rows are handled as columns here, [row length,
rows], since numpy is several times slower along a short last axis.
"""

from collections.abc import Callable, Sequence

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Floats
from widerank.signals.keyed_rows import KeyedRows, Keys, RowNumbers

MOST_KEYS = 1 << 22

LATEST, FIRST, COUNTS = 0, 1, slice(2, None)
_NEGLIGIBLE = -60  # Halvings. Smaller numbers would soon be denormal, which is slow.

AsOf = Callable[[Keys, Array], Floats]
"""Given keys, and for each a number of events, the keys' rows after only so many of the events."""


class Counters:
    """Times are positive, so that a row of zeros is a key without events."""

    def __init__(self, half_lives: Sequence[float], table: KeyedRows) -> None:
        self.table = table
        self._halvings = (-1 / np.array(half_lives, np.float32))[:, None]

    @staticmethod
    def empty_table(kinds: int, half_lives: int, with_owners: bool = False) -> KeyedRows:
        keys, rows = np.zeros(0, np.uint64), np.zeros((0, 2 + kinds * half_lives), np.float32)
        return KeyedRows.of(keys, rows, owners=keys if with_owners else None)

    def rows(self, keys: Keys) -> Floats:
        table = self.table
        return _columns(table.rows, table.find(keys))

    def counts_at(self, rows: Floats, time: Array) -> Floats:
        """[kinds of event, half-lives, rows]. An event later than `time` counts in full."""
        elapsed = np.maximum(time - rows[LATEST], 0)
        kept = np.exp2(np.maximum(elapsed * self._halvings, _NEGLIGIBLE))
        counts: Floats = rows[COUNTS].reshape((len(rows) - 2) // len(kept), *kept.shape) * kept
        return counts

    def add(self, keys: Keys, times: Floats, counts: Floats, owners: Keys | None = None) -> None:
        """`counts` is [kinds of event, events]. `owners` are for a table that keeps them."""
        if not len(keys):
            return
        numbers, order = self._sorted(keys, np.arange(len(keys)))
        events = self._of_events(times[order], counts[:, order])
        starts = np.flatnonzero(np.diff(numbers, prepend=0))
        latest = np.maximum.reduceat(events[LATEST], starts)
        decayed = self.counts_at(events, latest.repeat(np.diff(starts, append=len(numbers))))
        sums = np.add.reduceat(decayed.reshape(-1, len(numbers)), starts, 1, np.float64)
        added = np.vstack([latest, np.minimum.reduceat(events[FIRST], starts), sums], dtype="f4")
        numbers = numbers[starts]
        if owners is not None and self.table.owners is not None:
            self.table.owners[numbers] = owners[order[starts]]
        self.table.rows[numbers] = self._merged(_columns(self.table.rows, numbers), added).T

    def as_of(self, keys: Keys, times: Floats, counts: Floats, places: Array) -> AsOf:
        """What `rows` would give part of the way through adding some events. Adds nothing.

        `places` numbers the events in the order in which they would be added.
        """
        numbers, order = self._sorted(keys, places)
        running = self._of_events(times[order], counts[:, order])
        # A prefix scan: after the step with a given reach, each event holds the merge of itself
        # and up to twice that many earlier events of its key.
        reach, later = 1, np.arange(len(numbers))
        while len(later := later[later >= reach]):
            later = later[numbers[later] == numbers[later - reach]]
            running[:, later] = self._merged(running.take(later - reach, 1), running.take(later, 1))
            reach *= 2
        positions = np.append(0, numbers << 32 | places[order])
        running = np.hstack([np.zeros((len(running), 1), np.float32), running])
        table = self.table

        def rows(wanted: Keys, visible: Array) -> Floats:
            found = table.find(wanted)
            last = np.maximum(positions.searchsorted(found << 32 | visible) - 1, 0)
            last[positions[last] >> 32 != found] = 0
            return self._merged(_columns(table.rows, found), running.take(last, 1))

        return rows

    def drop_before(self, time: float) -> None:
        self.table = self.table.only(np.flatnonzero(self.table.rows[:, LATEST] > max(time, 0)))

    def _sorted(self, keys: Keys, places: Array) -> tuple[RowNumbers, Array]:
        """The keys' rows in rising order, and the order of events that gives that."""
        self.table = self.table.with_room(len(keys), MOST_KEYS, self.table.rows[:, LATEST])
        numbers = self.table.insert(keys)
        order = np.argsort(numbers << 32 | places)
        return numbers[order], order

    def _of_events(self, times: Floats, counts: Floats) -> Floats:
        return np.vstack([times, times, counts.repeat(len(self._halvings), 0)])

    def _merged(self, old: Floats, new: Floats) -> Floats:
        latest = np.maximum(old[LATEST], new[LATEST])
        first = np.minimum(old[FIRST], new[FIRST])
        first = np.where(first > 0, first, old[FIRST] + new[FIRST])
        counts = self.counts_at(old, latest) + self.counts_at(new, latest)
        return np.vstack([latest, first, counts.reshape(old[COUNTS].shape)])


def _columns(rows: Floats, numbers: RowNumbers) -> Floats:
    return np.ascontiguousarray(rows.take(numbers, 0).T)
