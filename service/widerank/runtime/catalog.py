"""The items that a version knows by id: its table, and the live values laid over it."""

import threading
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.encoder import Encoder
from widerank.features.spec import UNKNOWN, Codes, Side, fold
from widerank.features.table import Table
from widerank.features.values import BadValueError, Value, id_token


class Found(NamedTuple):
    slots: Codes
    """Each item's row in the table, UNKNOWN, or past the table's end for a new live item."""
    codes: Codes
    live: NDArray[np.object_] | None
    """Each item's live record as JSON, or None; None as a whole while no item has one."""


class Catalog:
    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.table = table
        self.foreign: frozenset[str] = frozenset()
        """Names in live records that this version has on another side than the item's."""
        self._encoder = encoder
        self._fields = {fold(name): field for name, field in encoder.fields.items()}
        self._fields.pop(fold(encoder.spec.item_id or ""), None)
        self._lock = threading.Lock()
        self._codes = table.codes
        self._records: NDArray[np.object_] | None = None
        self._added: dict[str | None, int] = {}
        self._vacant: list[int] = []  # The slots of new items that were deleted again.

    def find(self, ids: Sequence[object]) -> Found:
        slots = self.table.ids.codes(ids, id_token)
        with self._lock:
            if self._added:
                places = (slots == UNKNOWN).nonzero()[0]
                keys = map(id_token, map(ids.__getitem__, places.tolist()))
                slots[places] = list(map(self._added.get, keys, repeat(UNKNOWN)))
            live = None if self._records is None else self._records.take(slots)
            return Found(slots, self._codes.take(slots, 0), live)

    def update(self, records: Mapping[str, Mapping[str, Value]]) -> tuple[Codes, Codes]:
        """Replace these items' live values, and return the slots and codes that changed.

        A name that this version lacks is ignored; a value that it cannot read is missing.
        """
        records = self._without_gone(records)
        ids = list(records)
        slots = self.table.ids.codes(ids, id_token)
        codes = self.table.codes.take(slots, 0)
        foreign = set()
        for name in {name for record in records.values() for name in record}:
            field = self._fields.get(fold(name))
            if field is None:
                continue
            if field.feature.side is not Side.ITEM:
                foreign.add(name)
                continue
            values = [record.get(name, msgspec.UNSET) for record in records.values()]
            try:
                self._encoder.write_column(codes, field, values)
            except BadValueError:
                self._encoder.write_column(codes, field, [field.readable(v) for v in values])
        texts = [msgspec.json.encode(record) if record else None for record in records.values()]
        with self._lock:
            for place in (slots == UNKNOWN).nonzero()[0].tolist():
                if (key := id_token(ids[place])) not in self._added:
                    end = self.table.ids.size + len(self._added)
                    self._added[key] = self._vacant.pop() if self._vacant else end
                slots[place] = self._added[key]
            self._writable()[slots] = texts
            changed = (self._codes[slots] != codes).any(1)
            self._codes[slots] = codes
            self.foreign |= foreign
        return slots[changed], codes[changed]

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
        return kept

    def _writable(self) -> NDArray[np.object_]:
        """The live records, after making room in them and in the codes for every slot."""
        needed = self.table.ids.size + len(self._added) + len(self._vacant)
        if self._records is None or len(self._records) < needed:
            size = needed + len(self._added) + 1024
            records = np.full(size, None)
            if self._records is not None:
                records[: len(self._records)] = self._records
            codes = np.full((size, self._codes.shape[1]), -1, np.int32)
            codes[: len(self._codes)] = self._codes
            self._records, self._codes = records, codes
        return self._records


def live_record(text: bytes | None) -> dict[str, Value]:
    """One entry of `Found.live`, decoded."""
    record: dict[str, Value] = msgspec.json.decode(text) if text else {}
    return record
