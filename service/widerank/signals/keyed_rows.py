"""A hash table in numpy arrays, so that a request's thousands of keys are looked up at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widerank.features.arrays import map_array
from widerank.features.contract import Array

Keys = NDArray[np.uint64]
"""Evenly spread hashes. 0 stands for a missing value."""
RowNumbers = NDArray[np.intp]

_SLOTS_A_ROW = 4  # With few slots taken, most keys are settled by the first one tried.
_LEAST_ROWS = 1024
_OWNERS = "owners.npy"


@dataclass
class KeyedRows:
    """A row of numbers for each key. Row 0 is all zeros, and stands for every absent key.

    One thread may write while others read. A table never grows in place: `with_room` makes another.
    """

    keys: Keys
    rows: Array
    slots: NDArray[np.int32]
    """Open addressing with linear probing. Each slot holds a row's number, or 0."""
    used: int
    """Row 0 included."""
    owners: Keys | None = None
    """The user whom each row is about, or 0. Only a table whose keys mix a user with something
    else has them, since the user's rows could not otherwise be found and erased."""

    @classmethod
    def of(cls, keys: Keys, rows: Array, room: int = 0, owners: Keys | None = None) -> Self:
        """From distinct keys and their rows, with room for at least `room` more."""
        capacity = 1 << (max(len(keys) + room, _LEAST_ROWS - 1)).bit_length()
        table = cls(
            np.zeros(capacity, np.uint64),
            np.zeros((capacity, *rows.shape[1:]), rows.dtype),
            np.zeros(capacity * _SLOTS_A_ROW, np.int32),
            used=1,
        )
        table.rows[1 : 1 + len(keys)] = rows
        if owners is not None:
            table.owners = np.zeros(capacity, np.uint64)
            table.owners[1 : 1 + len(keys)] = owners
        table._append(keys)
        return table

    @classmethod
    def open(cls, folder: Path, with_owners: bool = False) -> Self:
        """Read-only, and shared with other processes."""
        keys, rows, slots = (
            map_array(folder / f"{part}.npy") for part in ("keys", "rows", "slots")
        )
        owners = map_array(folder / _OWNERS) if with_owners else None
        return cls(keys, rows, slots, len(keys), owners)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "keys.npy", self.keys[: self.used])
        np.save(folder / "rows.npy", self.rows[: self.used])
        np.save(folder / "slots.npy", self.slots)
        if self.owners is not None:
            np.save(folder / _OWNERS, self.owners[: self.used])

    def find(self, keys: Keys) -> RowNumbers:
        """Each key's row, or 0."""
        places = self._first_slots(keys)
        found = self.slots.take(places).astype(np.intp)
        unsettled = np.flatnonzero((self.keys.take(found) != keys) & (found != 0))
        while len(unsettled):
            places[unsettled] = tried = places[unsettled] + 1
            found[unsettled] = rows = self.slots.take(tried, mode="wrap")
            unsettled = unsettled[(self.keys.take(rows) != keys[unsettled]) & (rows != 0)]
        return found

    def insert(self, keys: Keys) -> RowNumbers:
        """`find`, after giving each absent key a row of zeros. There must be room for them all."""
        found = self.find(keys)
        absent = np.flatnonzero(found == 0)
        new, places = np.unique(keys[absent], return_inverse=True)
        found[absent] = self.used + places
        self._append(new)
        return found

    def with_room(self, room: int, most: int, latest: Array) -> Self:
        """A writable table with room for so many new keys, and about `most` rows at the most.

        `latest` says when each row was last written. The oldest rows are dropped first.
        """
        if self.rows.flags.writeable and self.used + room <= len(self.keys):
            return self
        kept = np.arange(1, self.used)
        if self.used + room > most:
            count = max(0, min(most * 3 // 4, most - room - 1))
            kept = 1 + np.sort(np.argsort(-latest[1 : self.used], kind="stable")[:count])
        return self.only(kept, room)

    def only(self, rows: RowNumbers, room: int = 0) -> Self:
        owners = None if self.owners is None else self.owners[rows]
        return self.of(self.keys[rows], self.rows[rows], room, owners)

    def without(self, dropped: NDArray[np.bool_]) -> Self:
        """`dropped` has an entry for each used row."""
        return self.only(1 + np.flatnonzero(~dropped[1:]))

    def blank(self, dropped: NDArray[np.bool_]) -> None:
        """`without`, in place. The rows keep their slots, under random keys, until a copy."""
        rows = 1 + np.flatnonzero(dropped[1:])
        self.rows[rows] = 0
        self.keys[rows] = np.random.default_rng().integers(1, 1 << 64, len(rows), np.uint64)
        if self.owners is not None:
            self.owners[rows] = 0

    def _first_slots(self, keys: Keys) -> RowNumbers:
        places: RowNumbers = (keys >> (65 - len(self.slots).bit_length())).view(np.intp)
        return places

    def _append(self, keys: Keys) -> None:
        rows = np.arange(self.used, self.used + len(keys), dtype=np.int32)
        # A reader that finds a row through its slot must find its key there already.
        self.keys[self.used : self.used + len(keys)] = keys
        self.used += len(keys)
        places = self._first_slots(keys)
        while len(rows):
            free = self.slots[places] == 0
            self.slots[places[free]] = rows[free]
            waiting = self.slots[places] != rows
            rows, places = rows[waiting], (places[waiting] + 1) % len(self.slots)
