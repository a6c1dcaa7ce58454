"""Drops repeated events, and those with which one user floods the counters."""

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.signals.keyed_rows import KeyedRows, Keys

PERIOD = 600
"""Seconds. The caps hold in each such period, by the events' own times."""

_USER_CAPS = np.array([1000, 200])
_PAIR_CAPS = np.array([20, 3])
"""Impressions, and positives of each head: of one user, and of one user with one item."""

_GENERATION = (1 << 19) - 1  # Keys in one table, after which a new table is started.
_ODD = np.uint64(0x9E3779B97F4A7C15)

Mask = NDArray[np.bool_]


class _RecentKeys:
    """Counts keys. It remembers one or two generations of them, in at most 28 MiB."""

    def __init__(self) -> None:
        self._older, self._newer = _empty(), _empty()

    def count(self, keys: Keys) -> Array:
        """For each key, how often it came before, in this call or an earlier one."""
        if self._newer.used + len(keys) > _GENERATION:
            self._older, self._newer = self._newer, _empty()
        table = self._newer = self._newer.with_room(len(keys), 2 * _GENERATION, self._newer.rows)
        rows = table.insert(keys)
        # A stable argsort would give the same, in several times as long.
        numbered = np.sort(rows << 32 | np.arange(len(keys)))
        in_order, order = numbered >> 32, numbered & 0xFFFF_FFFF
        earlier = np.empty(len(keys), np.int32)
        earlier[order] = np.arange(len(keys)) - in_order.searchsorted(in_order)
        earlier += table.rows[rows] + self._older.rows[self._older.find(keys)]
        np.add.at(table.rows, rows, np.int32(1))
        return earlier


class Admission:
    """Decides which events count.

    That depends on the events' order, but not on how they are split between calls. So workers
    that follow one log agree.
    """

    def __init__(self) -> None:
        self._events, self._pairs, self._users = _RecentKeys(), _RecentKeys(), _RecentKeys()

    def check(self, events: Array, kinds: Array) -> tuple[Mask, int]:
        """Which events count, and how many others were over a cap and no mere repeats.

        `kinds` is 0 for an impression, and else 1 + the head's number.
        """
        users, items = events["user"], events["item"]
        admitted = self._events.count(_mixed(users, items, kinds, events["occasion"])) == 0
        distinct = int(admitted.sum())
        by_user = _mixed(users, kinds, events["time"] // PERIOD)
        for table, keys, caps in (
            (self._pairs, _mixed(by_user, items), _PAIR_CAPS),
            (self._users, by_user, _USER_CAPS),
        ):
            # Events without a user come from any number of people.
            places = np.flatnonzero(admitted & (users != 0))
            admitted[places] = table.count(keys[places]) < caps.take(kinds[places], mode="clip")
        return admitted, distinct - int(admitted.sum())


def _empty() -> KeyedRows:
    return KeyedRows.of(np.zeros(0, np.uint64), np.zeros(0, np.int32))


def _mixed(*columns: Array) -> Keys:
    keys = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ keys >> 32 ^ column.astype(np.uint64)) * _ODD
    return keys
