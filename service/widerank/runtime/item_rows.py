"""The item graph's outputs for a whole catalog, computed once and shared by workers."""

import mmap
from contextlib import suppress
from io import FileIO

import numpy as np

from widerank import sharing
from widerank.features.contract import Tensors, take
from widerank.features.spec import Codes, Floats
from widerank.runtime.graphs import Graphs
from widerank.runtime.sessions import resident

_SOURCE = "source"
_LEAST_SPARE = 10_000  # Slots for items added while serving; a large catalog gets a quarter more.


class ItemRows:
    """A cache: a slot serves a candidate only if it was computed from that candidate's inputs.

    So an item past the memory cap, with features of its own, or changed a moment ago is simply
    computed on demand, with the same result.
    """

    def __init__(self, graphs: Graphs, items: Tensors, cap_bytes: int, key: str | None) -> None:
        """Workers that give the same `key` share the rows."""
        self.graphs = graphs
        self._writes = 0
        self._shapes = self._compute(take(items, slice(1)))
        count = max(map(len, items.values()))
        row_bytes = max(1, sum(array.nbytes for array in self._shapes.values()))
        self._capacity = max(1, min(count + max(_LEAST_SPARE, count // 4), cap_bytes // row_bytes))
        self.held = min(count, self._capacity)
        self._revision = 0 if self.held == count else None
        """The catalog's revision of which every item is held, if there is one."""
        # Each array starts on a page of its own.
        self._size = self._capacity * row_bytes + len(self._shapes) * mmap.PAGESIZE
        if key is None or not sharing.has_peers():
            self._arrays = self._views(self._private())
            self._fill(self._arrays, items)
        else:
            self._arrays = self._views(self._share(key, items))
        self._sources = self._arrays[_SOURCE]
        self._feed = {
            name: resident(
                array if graphs.provider == "cpu" else array[: self.held], graphs.provider
            )
            for name, array in self._arrays.items()
            if name != _SOURCE
        }

    def catalog_logits(self, request: Tensors, slots: Codes, revision: int) -> Floats | None:
        """`logits` for items whose inputs are the catalog's, which saves comparing them.

        None unless the slots hold that revision of the catalog, before and after the graph runs.
        """
        if self._revision != revision:
            return None
        logits = self.graphs.pair(request, self._feed, slots)
        return logits if self._revision == revision else None

    def logits(self, request: Tensors, slots: Codes, items: Tensors) -> Floats:
        """One chunk's logits. `request` has one row, or one for each slot."""
        writes, slots = self._writes, np.minimum(slots, self._capacity - 1)
        differs = self._sources.take(slots, 0) != _source(items)
        if not np.count_nonzero(differs):
            logits = self.graphs.pair(request, self._feed, slots)
        else:
            stale = np.asarray(differs.any(1))
            if stale.all():
                return self.graphs.from_inputs(request, items)
            logits = np.empty((len(slots), self.graphs.heads), np.float32)
            logits[stale] = self.graphs.from_inputs(take(request, stale), take(items, stale))
            logits[~stale] = self.graphs.pair(take(request, ~stale), self._feed, slots[~stale])
        if writes != self._writes:  # A row may have changed under the graph as it read it.
            return self.graphs.from_inputs(request, items)
        return logits

    def write(self, slots: Codes, items: Tensors, revision: int) -> None:
        """Recompute the slots that a revision of the catalog changed, in this process only.

        One thread at a time may write.
        """
        if self.graphs.provider != "cpu" or not len(slots):
            return
        inside = slots < self._capacity
        whole, self._revision = self._revision == revision - 1 and inside.all(), None
        slots, items = slots[inside], take(items, inside)
        for start in range(0, len(slots), self.graphs.chunk):
            chunk = slice(start, start + self.graphs.chunk)
            computed = self._compute(take(items, chunk))
            self._sources[slots[chunk]] = 0
            self._writes += 1
            for name, rows in computed.items():
                self._arrays[name][slots[chunk]] = rows
        self._revision = revision if whole else None

    def _compute(self, items: Tensors) -> Tensors:
        # The source comes last, so that a slot matches only once its other arrays are written.
        return {**self.graphs.item_side(items), _SOURCE: _source(items)}

    def _fill(self, arrays: Tensors, items: Tensors) -> None:
        for start in range(0, self.held, self.graphs.chunk):
            chunk = slice(start, min(self.held, start + self.graphs.chunk))
            for name, rows in self._compute(take(items, chunk)).items():
                arrays[name][chunk] = rows

    def _private(self) -> mmap.mmap:
        memory = mmap.mmap(-1, self._size, flags=mmap.MAP_PRIVATE)
        # Rows are read at random, so with small pages nearly every one is a TLB miss.
        with suppress(AttributeError, OSError):  # Only Linux has them, and not every kernel.
            memory.madvise(mmap.MADV_HUGEPAGE)
        return memory

    def _share(self, key: str, items: Tensors) -> mmap.mmap:
        def fill(file: FileIO) -> None:
            self._fill(self._views(mmap.mmap(file.fileno(), self._size)), items)

        return sharing.block(key, self._size, mmap.ACCESS_COPY, fill)

    def _views(self, memory: mmap.mmap) -> Tensors:
        arrays, offset = {}, 0
        for name, row in self._shapes.items():
            arrays[name] = np.ndarray((self._capacity, *row.shape[1:]), row.dtype, memory, offset)
            offset += arrays[name].nbytes + -arrays[name].nbytes % mmap.PAGESIZE
        return arrays


def _source(items: Tensors) -> Codes:
    """The bits of the items' inputs, inverted so that an unwritten slot's zeros match no item."""
    first, *others = (rows.view(np.int32) for rows in items.values())
    return ~(np.hstack([first, *others]) if others else first)
