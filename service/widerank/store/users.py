"""Live user features, through a bounded cache that the change log keeps up to date."""

import threading
import time
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from itertools import compress
from time import monotonic
from typing import NamedTuple

from widerank.features.forgotten import NOBODY, KnownForgotten
from widerank.features.spec import Side
from widerank.store.checked import CheckedShard
from widerank.store.connection import Connection, StoreError
from widerank.store.follower import Follower
from widerank.store.forgotten import RedisForgotten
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
        self.forgotten = KnownForgotten()
        self._record = RedisForgotten(connection)
        self._dropped = NOBODY

    def catch_up(self) -> None:
        self.forgotten.add(self._record.read())
        with suppress(StoreError):  # A Redis that is full or read-only can still be followed.
            self._record.put_back()
        self._expire()
        super().catch_up()

    def cached(self, key: str) -> tuple[bytes | None, bool]:
        """A user's last known record, and whether it is known to be the one in Redis."""
        with self._lock:
            entry = self._entries.get(key)
            if entry:
                self._entries.move_to_end(key)
                return entry.record, entry.fresh
        return None, key in self.forgotten.users

    def may_be_lost(self, key: str, record: bytes | None) -> bool:
        """Whether Redis may have lost a later write than the one that left this record."""
        lost = self._heads[self.shards.shard_of(key)].lost
        return lost is Lost.ANY or (lost is Lost.ABSENT and record is None)

    def answers_within(self, seconds: float) -> bool:
        """False if Redis is unreachable, or has already kept the thread waiting for longer."""
        since = self._busy_since
        return not self.unreachable and (0 if since is None else monotonic() - since) < seconds

    def _expire(self) -> None:
        """Drop the users who have been forgotten since the last call."""
        if (forgotten := self.forgotten.users) is not self._dropped:
            with self._lock:
                cached = list(dict.keys(self._entries))
            for ids in batches(cached):
                for key in compress(ids, forgotten.among_ids(ids)):
                    with self._lock:
                        self._free_bytes += _size(key, self._entries.pop(key))
                time.sleep(0)
            self._dropped = forgotten

    def _recover(self, shard: CheckedShard) -> None:
        # Redis may have lost the news of forgotten users before this worker had heard it.
        self.forgotten.refresh()
        self._expire()
        super()._recover(shard)

    def _fetch(self, ids: Collection[str]) -> None:
        records, epochs = self.shards.read(ids)
        if any(epoch != self._heads[shard].epoch for shard, epoch in epochs.items()):
            # A first write, or a flush. Put the cached records back before replacing any.
            self.catch_up()
            records, epochs = self.shards.read(ids)
        for key, record in records.items():
            shard = self.shards.shard_of(key)
            if key not in self.forgotten.users and epochs[shard] == self._heads[shard].epoch:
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
