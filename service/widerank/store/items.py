"""Live item features. A worker has them all, so a request never waits for one."""

import heapq
import math
import threading
import time
from collections.abc import Collection, Mapping
from weakref import WeakSet

from widerank.features.spec import Side
from widerank.features.values import Value, id_token
from widerank.pacing import yield_to_requests
from widerank.ranking.engine import Engine
from widerank.store.checked import CheckedShard
from widerank.store.connection import Connection
from widerank.store.expiry import current_values, next_expiry
from widerank.store.follower import Follower
from widerank.store.schema import Records, former_spelling
from widerank.store.shards import Shards, batches

_AT_ONCE = 256  # Encoding more would keep requests from the GIL for too long.
# A rollback waits for `attach`, and under traffic a rest takes up to 50 ms. So it rests only after
# this many items, and between those merely lets go of the GIL.
_BETWEEN_RESTS = 4096


class Items(Follower):
    holds_all = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(Shards(connection, Side.ITEM))
        self._records: dict[str, bytes] = {}
        self._expiries: list[tuple[float, str]] = []
        """A heap of the times at which an item's values may next change by expiring."""
        self._due: dict[str, float] = {}
        """Each item's earliest time in the heap. Its other entries there are obsolete."""
        self._engines: WeakSet[Engine] = WeakSet()
        self._lock = threading.Lock()

    def attach(self, engine: Engine) -> None:
        """Give an engine every live item, and from now on every change."""
        with self._lock:
            self._engines.add(engine)
            ids = list(self._records)
        for stretch in batches(ids, _BETWEEN_RESTS):
            for batch in batches(stretch, _AT_ONCE):
                with self._lock:
                    engine.update_items(self._values(batch, {}))
                time.sleep(0)
            yield_to_requests()

    def _changed(self, shard: CheckedShard, ids: Collection[str]) -> None:
        for batch in batches(ids):
            self._apply(shard.read(batch))

    def _fetch(self, ids: Collection[str]) -> None:
        self._changed(self._checked[0], ids)

    def _reload(self, shard: CheckedShard) -> None:
        deleted = set(self._records)
        for records in shard.scan():
            deleted.difference_update(records)
            self._apply(records)
        self._apply(dict.fromkeys(deleted))

    def _known(self, number: int) -> Records:
        return self._records

    def _expire(self) -> None:
        now, expired = time.time(), {}
        while self._expiries and self._expiries[0][0] <= now:
            due, key = heapq.heappop(self._expiries)
            if self._due.get(key) == due:
                del self._due[key]
                if key in self._records:
                    expired[key] = self._records[key]
        self._publish(expired, list(expired))

    def _values(self, keys: list[str], changes: Records) -> dict[str, Mapping[str, Value]]:
        """By id in normal form. A record under that form wins over one under a former spelling."""
        values: dict[str, Mapping[str, Value]] = {}
        for key in keys:
            if item := id_token(key):
                spellings = (item, key, former_spelling(item) or item)
                stored = (changes.get(name, self._records.get(name)) for name in spellings)
                values[item] = current_values(next(filter(None, stored), None))
        return values

    def _apply(self, records: Records) -> None:
        changed = [key for key, record in records.items() if self._records.get(key) != record]
        self._publish(records, changed)

    def _publish(self, records: Records, changed: list[str]) -> None:
        for batch in batches(changed, _AT_ONCE):
            # Noted first, so that a value which expires in between is not missed.
            for key in batch:
                if (due := next_expiry(records[key])) < self._due.get(key, math.inf):
                    self._due[key] = due
                    heapq.heappush(self._expiries, (due, key))
            values = self._values(batch, records)
            with self._lock:
                for engine in self._engines:
                    engine.update_items(values)
                for key in batch:
                    if record := records[key]:
                        self._records[key] = record
                    else:
                        del self._records[key]
            time.sleep(0)
