"""How live features are laid out in Redis.

A shard is a hash of JSON records by id, and a log: a stream that lists the ids of each write. Both
change in one transaction, so they share a cluster slot. No user's text is ever part of a key.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec
from xxhash import xxh3_64_intdigest

from widerank.features.spec import Side
from widerank.store.expiry import expires, unexpired
from widerank.store.schema import Records

if TYPE_CHECKING:  # Every server imports this file, and only one that uses Redis needs its client.
    from widerank.store.connection import Connection

# Every worker holds all items, so they fit one node. Users spread over a cluster.
_SHARDS = {Side.USER: 8, Side.ITEM: 1}
BATCH = 500  # Ids in one command, so that neither Redis nor a worker is held up for long.
_TRANSACTION = 4 * BATCH  # redis-py holds the GIL while it packs a whole transaction.
_LOG_LENGTH = 2000  # Writes. A reader that falls further behind reads everything again.
_SWEPT = 200  # Records that are looked at in one go, while requests may wait for their users.
_LOG_PAGE = 16  # Writes that are read from the log at once.

# Fields of the hash itself, so that they go if it is evicted. No id begins with a space.
_EPOCH, _LATEST, _LOST, _EXPIRING = HEAD_FIELDS = " epoch", " latest", " lost", " expiring"

START = b"0-0"
"""The position before any write. A position is the id of a log entry, and so a time."""

# A full Redis refuses a transaction, and any command that may take memory. But it lets a script
# finish once that has written anything, and it never refuses HDEL.
_DELETE = f"""
redis.call('HDEL', KEYS[1], unpack(ARGV, 4))
redis.call('HSETNX', KEYS[1], '{_EPOCH}', ARGV[1])
redis.call('HSET', KEYS[1], '{_LATEST}', ARGV[1])
redis.call('XADD', KEYS[2], 'MAXLEN', '~', ARGV[2], '*', 'ids', ARGV[3])
"""

# After three arguments come three for each record: its id, what it was, and what it is to be.
_REPLACE = f"""
local ids, deleted, overtaken = {{}}, {{}}, {{}}
for at = 4, #ARGV, 3 do
    local id, record = ARGV[at], ARGV[at + 2]
    if (redis.call('HGET', KEYS[1], id) or '') ~= ARGV[at + 1] then
        table.insert(overtaken, id)
    else
        table.insert(ids, cjson.encode(id))
        if record == '' then
            redis.call('HDEL', KEYS[1], id)
            table.insert(deleted, cjson.encode(id))
        else
            redis.call('HSET', KEYS[1], id, record)
        end
    end
end
if #ids > 0 then
    redis.call('HSETNX', KEYS[1], '{_EPOCH}', ARGV[1])
    redis.call('HSET', KEYS[1], '{_LATEST}', ARGV[1])
    if ARGV[3] == '1' then redis.call('HSET', KEYS[1], '{_EXPIRING}', 1) end
    redis.call('XADD', KEYS[2], 'MAXLEN', '~', ARGV[2], '*',
        'ids', '[' .. table.concat(ids, ',') .. ']',
        'deleted', '[' .. table.concat(deleted, ',') .. ']')
end
return overtaken
"""


class Lost(Enum):
    """Which of a shard's records cannot be trusted, after a loss that no worker could repair."""

    NONE = None
    ABSENT = b"absent"
    """Redis lost them all, so those that it has were written or put back since."""
    ANY = b"any"
    """Redis went back in time."""


class Head(NamedTuple):
    """The few fields that a worker polls to see whether a shard has changed."""

    epoch: bytes | None = None
    """A random value set by the first write, so a flush changes it. None before any write."""
    latest: bytes | None = None
    """A random value set by every write. A counter could repeat an earlier value after a loss."""
    lost: Lost = Lost.NONE
    expiring: bool = False
    """Whether a value with a time to live has ever been written."""

    @classmethod
    def of(cls, fields: Sequence[bytes | None]) -> Self:
        return cls(fields[0], fields[1], Lost(fields[2]), fields[3] is not None)


class LogEntry(NamedTuple):
    position: bytes
    ids: list[str]
    deleted: list[str]
    """Those of the ids that the write deleted. An entry that does not say may have deleted all."""
    as_of: bytes | None
    """For a worker's copy that was put back, the position that the copy had reached."""


class Shards:
    """The users' or the items' records."""

    def __init__(self, connection: "Connection", side: Side) -> None:
        self.side = side
        self.count = _SHARDS[side]
        self.connection = connection
        stems = [f"{connection.prefix}:{{{side}s:{n}}}" for n in range(self.count)]
        self.value_keys = [f"{stem}:values" for stem in stems]
        self.log_keys = [f"{stem}:changes" for stem in stems]

    def shard_of(self, key: str) -> int:
        return xxh3_64_intdigest(key.encode()) % self.count

    def write(self, records: Records) -> None:
        """Each record replaces the one stored, and None deletes it."""
        for shard, shard_ids in self._by_shard(records).items():
            for ids in batches(shard_ids, _TRANSACTION):
                with self.connection.using("write") as client:
                    transaction = client.pipeline(transaction=True)
                    for batch in batches(ids):
                        self.queue_write(transaction, shard, {key: records[key] for key in batch})
                    transaction.execute()

    def replace(self, old: Records, new: Records) -> list[str]:
        """Write each new record if the stored one is still the old. Returns the other ids."""
        overtaken = []
        for shard, ids in self._by_shard(new).items():
            expiring = int(any(expires(new[key]) for key in ids))
            changes = [part for key in ids for part in (key, old[key] or b"", new[key] or b"")]
            keys = self.value_keys[shard], self.log_keys[shard]
            with self.connection.using("write") as client:
                arguments = (_random_token(), _LOG_LENGTH, expiring, *changes)
                overtaken += client.eval(_REPLACE, len(keys), *keys, *arguments)
        return [key.decode() for key in overtaken]

    def sweep(self, shard: int, cursor: int) -> tuple[int, int]:
        """Take expired values out of a page of records. Gives the next cursor, and how many."""
        with self.connection.using("scan") as client:
            cursor, page = client.hscan(self.value_keys[shard], cursor, count=_SWEPT)
        old = records_in(page)
        new = {key: left for key, record in old.items() if (left := unexpired(record)) != record}
        self.replace(old, new)
        return cursor, len(new)

    def queue_write(self, transaction: Any, shard: int, records: Records, **fields: bytes) -> None:
        """Add a write to a transaction. `fields` go into its log entry."""
        values = self.value_keys[shard]
        kept = {key: record for key, record in records.items() if record}
        deleted = [key for key in records if key not in kept]
        transaction.hsetnx(values, _EPOCH, _random_token())
        transaction.hset(values, _LATEST, _random_token(), mapping=kept)
        if any(map(expires, kept.values())):
            transaction.hset(values, _EXPIRING, 1)
        if deleted:
            transaction.hdel(values, *deleted)
        entry = {"ids": msgspec.json.encode(list(records)), "deleted": msgspec.json.encode(deleted)}
        transaction.xadd(self.log_keys[shard], entry | fields, maxlen=_LOG_LENGTH)

    def require_writable(self) -> None:
        """Raise if Redis refuses writes, as a replica does. This changes nothing."""
        with self.connection.using("poll") as client:
            client.hdel(self.value_keys[0], " never set")

    def mark(self, shard: int, lost: Lost) -> None:
        """Tell every worker, also those that start later. The worse of two marks stays."""
        with self.connection.using("write") as client:
            mark = client.hset if lost is Lost.ANY else client.hsetnx
            mark(self.value_keys[shard], _LOST, lost.value)

    def unmark(self) -> bool:
        """Declare that Redis has every record again. False if no shard was marked."""
        with self.connection.using("write") as client:
            return sum(client.hdel(values, _LOST) for values in self.value_keys) > 0

    def read(self, ids: Iterable[str]) -> tuple[Records, dict[int, bytes | None]]:
        """These ids' records and their shards' epochs, in one round trip to each node."""
        groups = self._by_shard(ids)
        replies = self._fields({shard: [_EPOCH, *keys] for shard, keys in groups.items()}, "read")
        records: dict[str, bytes | None] = {}
        epochs = {}
        for (shard, keys), (epoch, *found) in zip(groups.items(), replies, strict=True):
            epochs[shard] = epoch
            records.update(zip(keys, found, strict=True))
        return records, epochs

    def clear(self) -> int:
        """Delete every record, even in a full Redis, by logged writes. Returns how many."""
        deleted = 0
        for keys in zip(self.value_keys, self.log_keys, strict=True):
            cursor = None
            while cursor != 0:
                with self.connection.using("write") as client:
                    cursor, page = client.hscan(keys[0], cursor or 0, count=BATCH)
                    for ids in batches(records_in(page)):
                        arguments = (_random_token(), _LOG_LENGTH, msgspec.json.encode(ids), *ids)
                        client.eval(_DELETE, len(keys), *keys, *arguments)
                        deleted += len(ids)
        self.unmark()
        return deleted

    def heads(self) -> list[Head]:
        replies = self._fields(dict.fromkeys(range(self.count), HEAD_FIELDS), "poll")
        return list(map(Head.of, replies))

    def last_logged(self, shard: int, until: bytes) -> bytes:
        """The position of the latest write up to a position."""
        with self.connection.using("poll") as client:
            return position_of(client.xrevrange(self.log_keys[shard], until, count=1))

    def logs_all_after(self, shard: int, position: bytes) -> bool:
        with self.connection.using("poll") as client:
            never_trimmed = client.xlen(self.log_keys[shard]) < _LOG_LENGTH
        return never_trimmed or self.last_logged(shard, position) != START

    def log(self, shard: int, first: bytes, last: bytes = b"+") -> Iterator[list[LogEntry]]:
        """The writes from one position to another, both included, a page at a time.

        A page starts with the entry that ended the one before, unless that has been trimmed.
        """
        while True:
            with self.connection.using("poll") as client:
                page = client.xrange(self.log_keys[shard], first, last, count=_LOG_PAGE)
            yield [_entry(position, fields) for position, fields in page]
            if len(page) < _LOG_PAGE:
                return
            first = page[-1][0]

    def _fields(self, wanted: Mapping[int, Sequence[str]], operation: str) -> Sequence[Any]:
        with self.connection.using(operation) as client:
            pipeline = client.pipeline(transaction=False)
            for shard, fields in wanted.items():
                pipeline.hmget(self.value_keys[shard], fields)
            replies: Sequence[Any] = pipeline.execute()
        return replies

    def _by_shard(self, ids: Iterable[str]) -> dict[int, list[str]]:
        groups = defaultdict(list)
        for key in ids:
            groups[self.shard_of(key)].append(key)
        return groups


def records_in(fields: Mapping[bytes, bytes]) -> dict[str, bytes]:
    """Some of a hash's fields, without those of its head."""
    return {key.decode(): record for key, record in fields.items() if key[:1] != b" "}


def position_of(entries: Sequence[tuple[bytes, object]]) -> bytes:
    return entries[0][0] if entries else START


def batches(ids: Iterable[str], size: int = BATCH) -> Iterator[list[str]]:
    rest = iter(ids)
    return iter(lambda: list(islice(rest, size)), [])


def _entry(position: bytes, fields: Mapping[bytes, bytes]) -> LogEntry:
    ids = msgspec.json.decode(fields[b"ids"])
    deleted = msgspec.json.decode(fields[b"deleted"]) if b"deleted" in fields else ids
    return LogEntry(position, ids, deleted, fields.get(b"as_of"))


def _random_token() -> str:
    return os.urandom(8).hex()
