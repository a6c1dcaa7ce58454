"""The log of live feedback as a Redis stream, which all replicas follow."""

import time
from collections import deque
from collections.abc import Callable, Mapping

import msgspec

from widerank.signals.event_log import MOST_BYTES, MOST_SECONDS, START, Batch, Position, decoded
from widerank.store.connection import Connection

_PAGE = 64
_ENTRY_BYTES = 32  # What Redis takes for an entry besides its value.
_MARKS = 256

_encode = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(Batch)


class RedisEvents:
    """An `EventLog`. Entries' ids are times, so readers go on where they were after a flush.

    Redis can trim a stream by age or by entries, but not by bytes. Every worker reads every
    entry, so it knows from which one on they fit the limit, and trims there when it appends.
    """

    def __init__(self, connection: Connection, model: str, most_bytes: int = MOST_BYTES) -> None:
        self._connection = connection
        self._key = key_of(connection, model)
        self._most_bytes = most_bytes
        self._furthest, self._bytes = START, 0
        self._marks: deque[tuple[Position, int]] = deque([(START, 0)])
        """Positions, each with the bytes read up to it. Only the first may be beyond the limit."""

    def append(self, batch: Batch) -> None:
        by_age = int(1000 * (time.time() - MOST_SECONDS)), 0
        oldest = _entry_id(max(self._marks[0][0], by_age))
        with self._connection.using("events") as client:
            pipeline = client.pipeline(transaction=False)
            pipeline.xadd(self._key, {"batch": _encode(batch)}, minid=oldest, approximate=False)
            pipeline.expire(self._key, MOST_SECONDS)
            pipeline.execute()

    def read(self, after: Position) -> tuple[list[Batch], Position]:
        with self._connection.using("events") as client:
            page = client.xrange(self._key, "(" + _entry_id(after), count=_PAGE)
        entries = []
        for entry_id, fields in page:
            milliseconds, _, number = entry_id.partition(b"-")
            after = int(milliseconds), int(number)
            entries.append(fields.get(b"batch", b""))
            if after > self._furthest:
                self._measure(after, len(entries[-1]) + _ENTRY_BYTES)
        return decoded(entries, _decoder), after

    def _measure(self, position: Position, size: int) -> None:
        self._furthest, marks = position, self._marks
        self._bytes += size
        if self._bytes - marks[-1][1] > self._most_bytes / _MARKS:
            marks.append((position, self._bytes))
        while len(marks) > 1 and self._bytes - marks[1][1] > self._most_bytes:
            marks.popleft()


def key_of(connection: Connection, model: str) -> str:
    return f"{connection.prefix}:{{events:{model}}}:log"


def changed_entry(
    change: Callable[[Batch], Batch], fields: Mapping[bytes, bytes]
) -> Mapping[bytes, bytes]:
    for batch in decoded([fields.get(b"batch", b"")], _decoder):
        if (changed := change(batch)) is not batch:
            return {b"batch": _encode(changed)}
    return fields


def _entry_id(position: Position) -> str:
    return "{}-{}".format(*position)
