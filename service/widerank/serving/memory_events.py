"""The log of live feedback in memory that one server's workers share, for when there is neither
Redis nor a log folder."""

import mmap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import msgspec
import numpy as np

from widerank import sharing
from widerank.pacing import yield_to_requests
from widerank.signals.event_log import Batch, Position, decoded

MOST_BYTES = 64 << 20

_OLDEST, _END = 0, 1
_HEADER_BYTES, _LENGTH_BYTES = 16, 4
_PAGE_BYTES = 1 << 18
_LOCK_TRIES, _LOCK_PAUSE = 500, 0.002

_encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(Batch)


class MemoryEvents:
    """An `EventLog`: a ring of entries, each after its length. Offsets count all bytes ever
    written. They are moved in an order that is safe if a worker is killed at any point."""

    def __init__(self, model: str, most_bytes: int = MOST_BYTES) -> None:
        self._key = f"events-{model}"
        memory = sharing.block(self._key, _HEADER_BYTES + most_bytes, mmap.ACCESS_WRITE)
        self._offsets = np.frombuffer(memory, np.int64, 2)
        self._ring = np.frombuffer(memory, np.uint8, offset=_HEADER_BYTES)

    def append(self, batch: Batch) -> None:
        entry = _encode(batch)
        data = len(entry).to_bytes(_LENGTH_BYTES) + entry
        offsets, ring = self._offsets, self._ring
        with self._locked():
            while offsets[_END] + len(data) - offsets[_OLDEST] > len(ring):
                offsets[_OLDEST] += _LENGTH_BYTES + self._length_at(offsets.item(_OLDEST))
            self._write_at(offsets.item(_END), data)
            offsets[_END] += len(data)

    def read(self, after: Position) -> tuple[list[Batch], Position]:
        if after[1] == self._offsets[_END]:
            return [], after
        entries = []
        with self._locked():
            offset = max(after[1], self._offsets.item(_OLDEST))
            stop = min(offset + _PAGE_BYTES, self._offsets.item(_END))
            while offset < stop:
                entries.append(self._bytes_at(offset + _LENGTH_BYTES, self._length_at(offset)))
                offset += _LENGTH_BYTES + len(entries[-1])
        return decoded(entries, _decoder), (0, offset)

    def rewrite(self, change: Callable[[Batch], Batch]) -> None:
        """Change the batches in place. `change` must keep each one's size."""
        offset, end = 0, self._offsets.item(_END)
        while offset < end:
            with self._locked():
                offset = max(offset, self._offsets.item(_OLDEST))
                entry = self._bytes_at(offset + _LENGTH_BYTES, self._length_at(offset))
                for batch in decoded([entry], _decoder):
                    if (changed := change(batch)) is not batch:
                        self._write_at(offset + _LENGTH_BYTES, _encode(changed))
            offset += _LENGTH_BYTES + len(entry)
            yield_to_requests()

    def _write_at(self, offset: int, data: bytes) -> None:
        ring, start = self._ring, offset % len(self._ring)
        first, rest = np.split(np.frombuffer(data, np.uint8), [len(ring) - start])
        ring[start : start + len(first)], ring[: len(rest)] = first, rest

    def _length_at(self, offset: int) -> int:
        return int.from_bytes(self._bytes_at(offset, _LENGTH_BYTES))

    def _bytes_at(self, offset: int, size: int) -> bytes:
        first = self._ring[offset % len(self._ring) :][:size]
        return first.tobytes() + self._ring[: size - len(first)].tobytes()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Never waits in the kernel, which knows no threads: it would see a deadlock with a
        version's blocks, and fail that version's loading."""
        with ExitStack() as stack:
            for _ in range(_LOCK_TRIES):
                try:
                    stack.enter_context(sharing.locked(self._key, wait=False))
                    break
                except OSError:
                    time.sleep(_LOCK_PAUSE)
            else:
                raise TimeoutError("another worker does not let go of the shared events")
            yield
