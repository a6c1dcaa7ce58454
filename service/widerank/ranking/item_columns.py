"""The stored raw values of items, as columns by slot.

An item's JSON is decoded when a request first needs that item and name, and again only after its
live record has changed. So a version loads no slower, and a name that nobody uses takes no memory.
"""

import threading
from collections.abc import Generator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypedDict

import msgspec
import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.features.spec import Codes, fold
from widerank.features.table import Table, record_texts
from widerank.ranking.columns import Converter, Form
from widerank.runtime.catalog import live_record

_STEP = 512  # Records decoded between two yields.
_MOST_SHARED = 100_000
_UNREAD, _FROM_TABLE, _FROM_LIVE = range(3)


class Stored(NamedTuple):
    values: Array
    is_live: NDArray[np.bool_] | None
    """Where the live record gave the value, and not the table. None if no item has one."""


def value_in(record: Mapping[str, object], name: str) -> object:
    """A record's value under any spelling of a name, or UNSET."""
    if name in record:
        return record[name]
    folded = _folded(name)
    return next((value for key, value in record.items() if _folded(key) == folded), UNSET)


_folded = lru_cache(4096)(fold)


class ItemColumn:
    """One name in one form. Any number of threads may read it at once."""

    def __init__(self, table: Table, name: str, is_extra: bool, converter: Converter) -> None:
        self._name = name
        # This skips a record's other values. But msgspec finds a TypedDict's key only if ASCII.
        record: Any = TypedDict("record", {name: Any}, total=False)  # type: ignore[misc]
        self._decode = msgspec.json.Decoder(list[record] if name.isascii() else list).decode
        self.converter = converter
        self._records = table.extras if is_extra else table.records
        self._lock = threading.Lock()
        self._states = np.zeros(table.ids.size, np.int8)
        self._values = np.empty(table.ids.size, converter.dtype)
        self._sources: NDArray[np.object_] | None = None
        """The live record that each slot was read with."""
        self._shared: dict[object, object] = {}
        """Items with the same value share one object, which then stays in the CPU's cache."""

    def read(self, slots: Codes, live: NDArray[np.object_] | None) -> Generator[None, None, Stored]:
        """`slots` and `live` are those of `Found`."""
        with self._lock:
            if live is not None:
                self._make_room(int(slots.max(initial=0)) + 1)
            states, values = self._states.take(slots), self._values.take(slots)
            if self._sources is not None:
                states[self._sources.take(slots) != live] = _UNREAD
        if np.count_nonzero(states) < len(states):
            unread = np.flatnonzero(states == _UNREAD)
            for start in range(0, len(unread), _STEP):
                places = unread[start : start + _STEP]
                records = None if live is None else live[places]
                states[places], values[places] = self._decoded(slots[places], records)
                yield
        return Stored(values, None if live is None else states == _FROM_LIVE)

    def _decoded(self, slots: Codes, live: NDArray[np.object_] | None) -> tuple[Array, Array]:
        raw = self._from_table(slots)
        states = np.full(len(slots), _FROM_TABLE, np.int8)
        for place, text in enumerate(() if live is None else live.tolist()):
            if text and (value := value_in(live_record(text), self._name)) is not UNSET:
                raw[place], states[place] = value, _FROM_LIVE
        values = self.converter.stored(raw)
        if self.converter.form is Form.TOKENS:
            if len(self._shared) > _MOST_SHARED:
                self._shared.clear()
            values = np.fromiter(map(self._shared.setdefault, values, values), object, len(values))
        with self._lock:
            self._states[slots], self._values[slots] = states, values
            if self._sources is not None:
                self._sources[slots] = live
        return states, values

    def _from_table(self, slots: Codes) -> list[object]:
        if self._records is None:
            return [None] * len(slots)
        texts = [text or b"{}" for text in record_texts(self._records, slots)]
        return [record.get(self._name) for record in self._decode(b"[%b]" % b",".join(texts))]

    def _make_room(self, needed: int) -> None:
        if self._sources is None:
            self._sources = np.empty(len(self._states), object)
        if needed > len(self._states):
            extra = needed - len(self._states) + needed // 8
            self._states = np.append(self._states, np.zeros(extra, np.int8))
            self._values = np.append(self._values, np.empty(extra, self._values.dtype))
            self._sources = np.append(self._sources, np.empty(extra, object))
