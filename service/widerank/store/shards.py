"""How live features lie in Redis.

A shard is a hash of JSON records by id, and a stream that lists the ids of each write. Both
change in one transaction, so they share a cluster slot. No user's text is ever part of a key.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
_LOGGED = 2000  # Writes. A reader that falls further behind reads everything again.
_WRITES_AT_ONCE = 16

# Fields of the hash itself, so that they go if it is evicted. No id begins with a space.
_EPOCH, _WRITES, _LATEST = " epoch", " writes", " latest"


class Head(NamedTuple):
    epoch: bytes | None = None
    """Drawn at the first write, and so again after a flush. None while there has been none."""
    writes: int = 0
    latest: bytes | None = None
    """Drawn at every write: after a loss, the count can climb back to one already seen."""


class Changes(NamedTuple):
    ids: list[str]
    position: bytes | None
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

    def write(self, records: Records, only_absent: bool = False) -> None:
        """Each record replaces the one stored, and None deletes it."""
        for shard, ids in self._by_shard(records).items():
            for some in batches(ids, _BATCH * _WRITES_AT_ONCE):
                with self._connection.using("write") as client:
                    transaction = client.pipeline(transaction=True)
                    for batch in batches(some):
                        chosen = {key: records[key] for key in batch}
                        self._queue(transaction, shard, chosen, only_absent)
                    transaction.execute()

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
        return deleted

    def heads(self) -> list[Head]:
        fields = [_EPOCH, _WRITES, _LATEST]
        replies = self._fields(dict.fromkeys(range(self.count), fields), "poll")
        return [Head(epoch, int(writes or 0), latest) for epoch, writes, latest in replies]

    def end(self, shard: int) -> bytes | None:
        """The position of the latest write."""
        with self._connection.using("poll") as client:
            latest = client.xrevrange(self._changes[shard], count=1)
        return latest[0][0] if latest else None

    def changes(self, shard: int, after: bytes | None) -> Iterator[Changes]:
        """The writes after a position, or all that are logged, a few at a time."""
        more = True
        while more:
            with self._connection.using("poll") as client:
                entries = client.xrange(self._changes[shard], after or "-", count=_WRITES_AT_ONCE)
            whole = bool(entries) and entries[0][0] == after
            lists = (msgspec.json.decode(fields[b"ids"]) for _, fields in entries[whole:])
            after, more = entries[-1][0] if entries else after, len(entries) == _WRITES_AT_ONCE
            yield Changes(list({key: None for each in lists for key in each}), after, whole)

    def _queue(self, transaction: Any, shard: int, records: Records, only_absent: bool) -> None:
        values = self._values[shard]
        kept = {key: record for key, record in records.items() if record}
        transaction.hsetnx(values, _EPOCH, os.urandom(8).hex())
        transaction.hincrby(values, _WRITES)
        transaction.hset(values, _LATEST, os.urandom(8).hex())
        if only_absent:
            for key, record in kept.items():
                transaction.hsetnx(values, key, record)
        elif kept:
            transaction.hset(values, mapping=kept)
        if len(kept) < len(records):
            transaction.hdel(values, *(key for key in records if key not in kept))
        ids = msgspec.json.encode(list(records))
        transaction.xadd(self._changes[shard], {"ids": ids}, maxlen=_LOGGED)

    def _fields(self, wanted: dict[int, list[str]], operation: str) -> Sequence[Any]:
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


def batches(ids: Iterable[str], size: int = _BATCH) -> Iterator[list[str]]:
    rest = iter(ids)
    return iter(lambda: list(islice(rest, size)), [])
