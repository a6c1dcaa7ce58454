"""Live user features, through a bounded cache that the change log keeps true."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from time import monotonic
from typing import NamedTuple

from widerank.features.spec import Side
from widerank.store.connection import Connection
from widerank.store.follower import Follower
from widerank.store.schema import Records
from widerank.store.shards import Lost, Shards

_ENTRY_BYTES = 300  # What Python takes for an entry, besides its text.
_OUTDATED = -1


class _Entry(NamedTuple):
    record: bytes | None
    shard: int
    generation: int
    """An entry is true while this is its shard's; otherwise it is only the last known."""


class Users(Follower):
    holds_all = False

    def __init__(self, connection: Connection, cache_bytes: int) -> None:
        super().__init__(Shards(connection, Side.USER))
        self._room = cache_bytes
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._generations = [0] * self.shards.count
        self._lock = threading.Lock()

    def cached(self, key: str) -> tuple[bytes | None, bool]:
        """A user's last known record, and whether it is known to be the one in Redis."""
        with self._lock:
            entry = self._entries.get(key)
            if entry:
                self._entries.move_to_end(key)
                return entry.record, entry.generation == self._generations[entry.shard]
        return None, False

    def may_be_lost(self, key: str, record: bytes | None) -> bool:
        """Whether Redis may have lost a later write than the one that left this record."""
        lost = self._heads[self.shards.shard_of(key)].lost
        return lost is Lost.ANY or (lost is Lost.ABSENT and record is None)

    def answers_within(self, seconds: float) -> bool:
        """False if Redis is away, or has already kept the thread waiting for longer."""
        since = self._busy_since
        return not self.away and (0 if since is None else monotonic() - since) < seconds

    def _fetch(self, ids: Collection[str]) -> None:
        records, epochs = self.shards.read(ids)
        if any(epoch != self._heads[shard].epoch for shard, epoch in epochs.items()):
            # A first write, or a flush: the last known records must go back before they go.
            self.catch_up()
            records, _ = self.shards.read(ids)
        for key, record in records.items():
            shard = self.shards.shard_of(key)
            self._keep(key, _Entry(record, shard, self._generations[shard]))

    def _changed(self, ids: Sequence[str]) -> None:
        for key in ids:
            if entry := self._entries.get(key):
                self._entries[key] = entry._replace(generation=_OUTDATED)

    def _reload(self, shard: int) -> None:
        self._generations[shard] += 1

    def _known(self, shard: int) -> Records:
        """Not the outdated ones, which may since have been deleted."""
        with self._lock:
            entries = list(dict.items(self._entries))
        true = (shard, self._generations[shard])
        return {key: entry.record for key, entry in entries if entry[1:] == true}

    def _keep(self, key: str, entry: _Entry) -> None:
        with self._lock:
            if earlier := self._entries.pop(key, None):
                self._room += _size(key, earlier)
            self._entries[key] = entry
            self._room -= _size(key, entry)
            while self._room < 0:
                self._room += _size(*self._entries.popitem(last=False))


def _size(key: str, entry: _Entry) -> int:
    return _ENTRY_BYTES + len(key) + len(entry.record or b"")
