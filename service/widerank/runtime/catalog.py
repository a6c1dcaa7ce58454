"""The items that a version knows by id: its table, and the live values laid over it."""

import threading
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Tensors
from widerank.features.encoder import Encoder
from widerank.features.spec import UNKNOWN, Codes, Side, fold
from widerank.features.table import Table
from widerank.features.values import BadValueError, Value, id_token
from widerank.features.vocabulary import token_hash


class Found(NamedTuple):
    slots: Codes
    """Each item's row in the table, UNKNOWN, or past the table's end for a new live item."""
    tensors: Tensors
    live: NDArray[np.object_] | None
    """Each item's live record as JSON, or None; None as a whole while no item has one."""
    revision: int | None = 0
    """The catalog's, when these were read. None once `tensors` differ from the catalog's rows."""


class Catalog:
    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.table = table
        self.foreign: frozenset[str] = frozenset()
        """Names in live records that this version has on another side than the item's."""
        self.revision = 0
        """How many updates have changed any item's inputs."""
        self._fields = {fold(name): field for name, field in encoder.fields.items()}
        self._fields.pop(fold(encoder.spec.item_id or ""), None)
        self._lock = threading.Lock()
        self._tensors = table.tensors
        self._records: NDArray[np.object_] | None = None
        self._added: dict[str | None, int] = {}
        self._added_by_hash: dict[int, int] = {}
        self._vacant: list[int] = []  # The slots of new items that were deleted again.

    def find(self, ids: Sequence[object]) -> Found:
        slots = self.table.ids.codes(ids, id_token)
        with self._lock:
            if self._added:
                places = (slots == UNKNOWN).nonzero()[0]
                keys = map(id_token, map(ids.__getitem__, places.tolist()))
                slots[places] = list(map(self._added.get, keys, repeat(UNKNOWN)))
            live = None if self._records is None else self._records.take(slots)
            tensors = {name: rows.take(slots, 0) for name, rows in self._tensors.items()}
            return Found(slots, tensors, live, self.revision)

    def inputs_of_hashes(self, hashes: NDArray[np.uint64]) -> Tensors:
        """The tensors that `find` gives, for the `token_hash` of each id."""
        slots = self.table.ids.codes_of_hashes(hashes)
        places = (slots == UNKNOWN).nonzero()[0]
        with self._lock:
            keys = hashes[places].tolist()
            slots[places] = list(map(self._added_by_hash.get, keys, repeat(UNKNOWN)))
            return {name: rows.take(slots, 0) for name, rows in self._tensors.items()}

    def update(self, records: Mapping[str, Mapping[str, Value]]) -> tuple[Codes, Tensors]:
        """Replace these items' live values, and return the slots and inputs that changed.

        A name that this version lacks is ignored; a value that it cannot read is missing.
        """
        if not all(records.values()):
            records = self._without_gone(records)
        ids = list(records)
        slots = self.table.ids.codes(ids, id_token)
        tensors = self.table.take(slots)
        foreign = set()
        for name in set[str]().union(*records.values()):
            field = self._fields.get(fold(name))
            if field is None:
                continue
            if field.feature.side is not Side.ITEM:
                foreign.add(name)
                continue
            values = [record.get(name, msgspec.UNSET) for record in records.values()]
            try:
                field.write_column(tensors[field.input], values)
            except BadValueError:
                field.write_column(tensors[field.input], list(map(field.readable, values)))
        texts = [msgspec.json.encode(record) if record else None for record in records.values()]
        untabled = (slots == UNKNOWN).nonzero()[0]
        keys = [id_token(ids[place]) for place in untabled.tolist()]
        with self._lock:
            slots[untabled] = self._added_slots(keys)
            stored = self._writable()
            # A slot that has never been used counts as changed, whatever its inputs.
            changed = (slots >= self.table.ids.size) & ~stored[slots].astype(np.bool_)
            stored[slots] = texts
            for name, rows in tensors.items():
                changed |= (self._tensors[name][slots] != rows).any(1)
                self._tensors[name][slots] = rows
            self.foreign |= foreign
            self.revision += bool(changed.any())
        return slots[changed], {name: rows[changed] for name, rows in tensors.items()}

    def _added_slots(self, keys: Sequence[str | None]) -> list[int]:
        """The slots of items that are not in the table. One that has none yet is given one."""
        added, vacant, first = self._added, self._vacant, self.table.ids.size
        for key in keys:
            if key not in added:
                added[key] = vacant.pop() if vacant else first + len(added)
                self._added_by_hash[token_hash(key or "")] = added[key]
        return list(map(added.__getitem__, keys))

    def _without_gone(
        self, records: Mapping[str, Mapping[str, Value]]
    ) -> Mapping[str, Mapping[str, Value]]:
        """An item with no live values that is in no table becomes unknown again."""
        kept = dict(records)
        for key, record in records.items():
            if not record and self.table.ids.code(key, id_token) == UNKNOWN:
                del kept[key]
                with self._lock:
                    if slot := self._added.pop(id_token(key), None):
                        self._vacant.append(slot)
                        self._added_by_hash.pop(token_hash(id_token(key) or ""))
        return kept

    def _writable(self) -> NDArray[np.object_]:
        """The live records, after making room in them and in the inputs for every slot."""
        needed = self.table.ids.size + len(self._added) + len(self._vacant)
        if self._records is None or len(self._records) < needed:
            size = needed + len(self._added) + 1024
            records = np.full(size, None)
            if self._records is not None:
                records[: len(self._records)] = self._records
            grown = {}
            for name, rows in self._tensors.items():
                grown[name] = np.zeros((size, rows.shape[1]), rows.dtype)
                grown[name][: len(rows)] = rows
            self._records, self._tensors = records, grown
        return self._records


def live_record(text: bytes | None) -> dict[str, Value]:
    """One entry of `Found.live`, decoded."""
    record: dict[str, Value] = msgspec.json.decode(text) if text else {}
    return record
