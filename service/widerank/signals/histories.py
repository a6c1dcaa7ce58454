"""The latest items of each user's events of one kind, in order."""

from collections.abc import Callable

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Codes, Floats
from widerank.signals.keyed_rows import KeyedRows, Keys

MOST_KEYS = 1 << 21

_CODE_BITS = 32

AsOf = Callable[[Keys, Array], Codes]
"""Given keys, and for each a number of events, their histories after only so many of the events."""


class Histories:
    """An entry is one int64: its time's bits above its item's code.

    The bits of a positive float sort as the float does. So a history is simply its key's largest
    entries, whatever the order in which they came. A row holds them latest first, padded with 0.
    """

    def __init__(self, table: KeyedRows) -> None:
        self.table = table

    @staticmethod
    def empty_table(length: int) -> KeyedRows:
        return KeyedRows.of(np.zeros(0, np.uint64), np.zeros((0, length), np.int64))

    def items(self, keys: Keys) -> Codes:
        """[keys, length]"""
        table = self.table
        return table.rows.take(table.find(keys), 0).astype(np.int32)

    def add(self, keys: Keys, times: Floats, items: Codes) -> None:
        numbers, entries, _ = self._sorted(keys, times, items, np.zeros(len(keys), np.intp))
        touched = np.unique(numbers)
        ends = numbers.searchsorted(touched, "right")
        self.table.rows[touched] = self._merged(touched, numbers, entries, ends)

    def as_of(self, keys: Keys, times: Floats, items: Codes, places: Array) -> AsOf:
        """What `items` would give part of the way through adding some events. Adds nothing.

        `places` gives each event the number of events that are older.
        """
        numbers, entries, places = self._sorted(keys, times, items, places)
        positions = numbers << 32 | places

        def histories(wanted: Keys, visible: Array) -> Codes:
            found = self.table.find(wanted)
            ends = positions.searchsorted(found << 32 | visible)
            return self._merged(found, numbers, entries, ends).astype(np.int32)

        return histories

    def drop_before(self, time: float) -> None:
        oldest = _entries(np.array([max(time, 0)], np.float32), np.zeros(1, np.int32))
        self.table = self.table.only(np.flatnonzero(self.table.rows[:, 0] > oldest))

    def renumber(self, codes: Array) -> None:
        """Give each item a new code. One whose new code is below 0 is dropped."""
        table = self.table.only(np.arange(1, self.table.used))
        old = table.rows[: table.used]
        items = codes[old.astype(np.int32)]
        entries = np.where(items > 0, old >> _CODE_BITS << _CODE_BITS | items, 0)
        table.rows[: table.used] = -np.sort(-entries)
        self.table = table

    def _sorted(
        self, keys: Keys, times: Floats, items: Codes, places: Array
    ) -> tuple[Array, Array, Array]:
        """The events' rows, entries and places, ordered by row and then by time."""
        self.table = self.table.with_room(len(keys), MOST_KEYS, self.table.rows[:, 0])
        numbers, entries = self.table.insert(keys), _entries(times, items)
        order = np.lexsort((entries, numbers << 32 | places))
        return numbers[order], entries[order], places[order]

    def _merged(self, wanted: Array, numbers: Array, entries: Array, ends: Array) -> Array:
        """The stored rows, each with those of its new entries that lie before its end."""
        stored = self.table.rows.take(wanted, 0)
        length = stored.shape[1]
        window = ends[:, None] - np.arange(1, length + 1)
        starts = numbers.searchsorted(wanted)
        new = np.append(entries, 0).take(window, mode="clip") * (window >= starts[:, None])
        return np.sort(np.hstack([stored, new]))[:, : -length - 1 : -1]


def _entries(times: Floats, items: Codes) -> Array:
    return times.view(np.int32).astype(np.int64) << _CODE_BITS | items
