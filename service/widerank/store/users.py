"""Live user features, through a bounded cache that the change log keeps up to date."""

import threading
from collections import OrderedDict
from collections.abc import Collection
from time import monotonic
from typing import NamedTuple

from widerank.features.spec import Side
from widerank.store.checked import CheckedShard
from widerank.store.connection import Connection
from widerank.store.follower import Follower
from widerank.store.schema import Records
from widerank.store.shards import Lost, Shards, batches

_ENTRY_BYTES = 300  # What Python takes for an entry, besides its text.


class _Entry(NamedTuple):
    record: bytes | None
    shard: int
    fresh: bool
    """False once the user has been written again. The record is then only the last known."""


class Users(Follower):
    holds_all = False

    def __init__(self, connection: Connection, cache_bytes: int) -> None:
        super().__init__(Shards(connection, Side.USER))
        self._free_bytes = cache_bytes
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def cached(self, key: str) -> tuple[bytes | None, bool]:
        """A user's last known record, and whether it is known to be the one in Redis."""
        with self._lock:
            entry = self._entries.get(key)
            if entry:
                self._entries.move_to_end(key)
                return entry.record, entry.fresh
        return None, False

    def may_be_lost(self, key: str, record: bytes | None) -> bool:
        """Whether Redis may have lost a later write than the one that left this record."""
        lost = self._heads[self.shards.shard_of(key)].lost
        return lost is Lost.ANY or (lost is Lost.ABSENT and record is None)

    def answers_within(self, seconds: float) -> bool:
        """False if Redis is unreachable, or has already kept the thread waiting for longer."""
        since = self._busy_since
        return not self.unreachable and (0 if since is None else monotonic() - since) < seconds

    def _fetch(self, ids: Collection[str]) -> None:
        records, epochs = self.shards.read(ids)
        if any(epoch != self._heads[shard].epoch for shard, epoch in epochs.items()):
            # A first write, or a flush. Put the cached records back before replacing any.
            self.catch_up()
            records, epochs = self.shards.read(ids)
        for key, record in records.items():
            shard = self.shards.shard_of(key)
            if epochs[shard] == self._heads[shard].epoch:
                self._keep(key, _Entry(record, shard, fresh=True))

    def _changed(self, shard: CheckedShard, ids: Collection[str]) -> None:
        for key in ids:
            if entry := self._entries.get(key):
                self._entries[key] = entry._replace(fresh=False)

    def _reload(self, shard: CheckedShard) -> None:
        # Compare the entries with Redis. Marking them all stale would be quicker, but would leave
        # nothing to put back after another loss.
        known = self._known(shard.number)
        for ids in batches(known):
            stored = shard.read(ids)
            self._changed(shard, [key for key in ids if stored[key] != known[key]])

    def _known(self, number: int) -> Records:
        """Without the stale entries, whose users may since have been deleted."""
        with self._lock:
            entries = list(dict.items(self._entries))
        return {
            key: entry.record for key, entry in entries if entry.shard == number and entry.fresh
        }

    def _keep(self, key: str, entry: _Entry) -> None:
        with self._lock:
            if earlier := self._entries.pop(key, None):
                self._free_bytes += _size(key, earlier)
            self._entries[key] = entry
            self._free_bytes -= _size(key, entry)
            while self._free_bytes < 0:
                self._free_bytes += _size(*self._entries.popitem(last=False))


def _size(key: str, entry: _Entry) -> int:
    return _ENTRY_BYTES + len(key) + len(entry.record or b"")
