"""How live features lie in Redis.

A shard is a hash of JSON records by id, and a stream that lists the ids of each write. Both
change in one transaction, so they share a cluster slot. No user's text is ever part of a key.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from widerank.features.spec import Side
from widerank.store.connection import Connection
from widerank.store.schema import Records

# Every worker holds all items, so they fit one node. Users spread over a cluster.
_SHARDS = {Side.USER: 8, Side.ITEM: 1}
_BATCH = 500  # Ids in one command, so that neither Redis nor a worker is held up for long.
_TRANSACTION = 4 * _BATCH  # redis-py packs it in one go, while requests want the GIL.
_LOGGED = 2000  # Writes. A reader that falls further behind reads everything again.
_WRITES_AT_ONCE = 16  # Read from the log.

# Fields of the hash itself, so that they go if it is evicted. No id begins with a space.
_EPOCH, _LATEST, _LOST = " epoch", " latest", " lost"

START = b"0-0"
"""The position before any write."""


class Lost(Enum):
    """Which of a shard's records cannot be trusted, after a loss that no worker could make good."""

    NONE = None
    ABSENT = b"absent"
    """Redis lost them all, so those that it has were written or put back since."""
    ANY = b"any"
    """Redis went back in time."""


class Head(NamedTuple):
    epoch: bytes | None = None
    """Drawn at the first write, and so again after a flush. None while there has been none."""
    latest: bytes | None = None
    """Drawn at every write. A count could climb back, after a loss, to one already seen."""
    lost: Lost = Lost.NONE


class Changes(NamedTuple):
    ids: list[str]
    position: bytes
    whole: bool
    """False if the log no longer reaches back to the position asked for."""


class Shards:
    """The users' or the items' records."""

    def __init__(self, connection: Connection, side: Side) -> None:
        self.side = side
        self.count = _SHARDS[side]
        self._connection = connection
        self._values = [f"widerank:{{{side}s:{n}}}:values" for n in range(self.count)]
        self._changes = [f"widerank:{{{side}s:{n}}}:changes" for n in range(self.count)]

    def shard_of(self, key: str) -> int:
        return xxh3_64_intdigest(key.encode()) % self.count

    def write(self, records: Records) -> None:
        """Each record replaces the one stored, and None deletes it."""
        for shard, ids in self._by_shard(records).items():
            for some in batches(ids, _TRANSACTION):
                with self._connection.using("write") as client:
                    transaction = client.pipeline(transaction=True)
                    for batch in batches(some):
                        self._queue(transaction, shard, {key: records[key] for key in batch})
                    transaction.execute()

    def put_back(self, shard: int, choose: Callable[[], Records], as_of: bytes) -> int:
        """Write what `choose` gives, from a copy that had reached `as_of`, and say how many.
        It is asked again if anything is written to the shard meanwhile."""

        def attempt(transaction: Any) -> int:
            records = choose()
            transaction.multi()
            if records:
                self._queue(transaction, shard, records, as_of=as_of)
            return len(records)

        with self._connection.using("write") as client:
            count: int = client.transaction(attempt, self._changes[shard], value_from_callable=True)
        return count

    def mark(self, shard: int, lost: Lost) -> None:
        """Tell every worker, also those that start later. The worse of two marks stays."""
        with self._connection.using("write") as client:
            mark = client.hset if lost is Lost.ANY else client.hsetnx
            mark(self._values[shard], _LOST, lost.value)
            client.hsetnx(self._values[shard], _EPOCH, _drawn())  # So that its loss is seen too.

    def unmark(self) -> bool:
        """Declare that Redis has every record again. False if no shard was marked."""
        with self._connection.using("write") as client:
            return sum(client.hdel(values, _LOST) for values in self._values) > 0

    def read(self, ids: Iterable[str]) -> tuple[Records, dict[int, bytes | None]]:
        """These ids' records and their shards' epochs, in one round trip to each node."""
        groups = self._by_shard(ids)
        replies = self._fields({shard: [_EPOCH, *some] for shard, some in groups.items()}, "read")
        records: dict[str, bytes | None] = {}
        epochs = {}
        for (shard, some), (epoch, *found) in zip(groups.items(), replies, strict=True):
            epochs[shard] = epoch
            records.update(zip(some, found, strict=True))
        return records, epochs

    def scan(self, shard: int) -> Iterator[dict[str, bytes]]:
        """Every record, some at a time."""
        cursor = 0
        while True:
            with self._connection.using("scan") as client:
                cursor, found = client.hscan(self._values[shard], cursor, count=_BATCH)
            yield {key.decode(): record for key, record in found.items() if key[:1] != b" "}
            if not cursor:
                return

    def clear(self) -> int:
        """Delete every record by ordinary writes, which workers follow. Returns how many."""
        deleted = 0
        for shard in range(self.count):
            for records in self.scan(shard):
                self.write(dict.fromkeys(records))
                deleted += len(records)
        self.unmark()
        return deleted

    def heads(self) -> list[Head]:
        replies = self._fields(dict.fromkeys(range(self.count), (_EPOCH, _LATEST, _LOST)), "poll")
        return [Head(epoch, latest, Lost(lost)) for epoch, latest, lost in replies]

    def last_logged(self, shard: int, until: bytes = b"+") -> bytes:
        """The position of the latest write, or of the latest one up to a position."""
        with self._connection.using("poll") as client:
            latest = client.xrevrange(self._changes[shard], until, count=1)
        return latest[0][0] if latest else START

    def logs_all_after(self, shard: int, position: bytes) -> bool:
        with self._connection.using("poll") as client:
            never_trimmed = client.xlen(self._changes[shard]) < _LOGGED
        return never_trimmed or self.last_logged(shard, position) != START

    def changes(self, shard: int, after: bytes, as_of: bytes = START) -> Iterator[Changes]:
        """The writes after a position, a few at a time; but not those that put back a copy
        older than `as_of`."""
        more = True
        while more:
            with self._connection.using("poll") as client:
                entries = client.xrange(self._changes[shard], after, count=_WRITES_AT_ONCE)
            whole = bool(entries) and entries[0][0] == after
            lists = (
                msgspec.json.decode(fields[b"ids"])
                for _, fields in entries[whole:]
                if _time(fields.get(b"as_of", as_of)) >= _time(as_of)
            )
            after, more = entries[-1][0] if entries else after, len(entries) == _WRITES_AT_ONCE
            yield Changes(list({key: None for each in lists for key in each}), after, whole)

    def _queue(self, transaction: Any, shard: int, records: Records, **notes: bytes) -> None:
        values = self._values[shard]
        kept = {key: record for key, record in records.items() if record}
        transaction.hsetnx(values, _EPOCH, _drawn())
        transaction.hset(values, _LATEST, _drawn(), mapping=kept)
        if len(kept) < len(records):
            transaction.hdel(values, *(key for key in records if key not in kept))
        ids = msgspec.json.encode(list(records))
        transaction.xadd(self._changes[shard], {"ids": ids, **notes}, maxlen=_LOGGED)

    def _fields(self, wanted: Mapping[int, Sequence[str]], operation: str) -> Sequence[Any]:
        with self._connection.using(operation) as client:
            pipeline = client.pipeline(transaction=False)
            for shard, fields in wanted.items():
                pipeline.hmget(self._values[shard], fields)
            replies: Sequence[Any] = pipeline.execute()
        return replies

    def _by_shard(self, ids: Iterable[str]) -> dict[int, list[str]]:
        groups = defaultdict(list)
        for key in ids:
            groups[self.shard_of(key)].append(key)
        return groups


def _drawn() -> str:
    return os.urandom(8).hex()


def _time(position: bytes) -> list[int]:
    """Milliseconds, and a count within the last one."""
    return list(map(int, position.split(b"-")))


def batches(ids: Iterable[str], size: int = _BATCH) -> Iterator[list[str]]:
    rest = iter(ids)
    return iter(lambda: list(islice(rest, size)), [])
