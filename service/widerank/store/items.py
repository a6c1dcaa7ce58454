"""Live item features. A worker has them all, so a request never waits for one."""

import threading
import time
from collections.abc import Collection, Sequence
from weakref import WeakSet

from widerank.features.spec import Side
from widerank.pacing import yield_to_requests
from widerank.ranking.engine import Engine
from widerank.runtime.catalog import live_record
from widerank.store.connection import Connection
from widerank.store.follower import Follower
from widerank.store.schema import Records
from widerank.store.shards import Shards, batches

_AT_ONCE = 128  # Encoding more would keep requests from the GIL for too long.


class Items(Follower):
    holds_all = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(Shards(connection, Side.ITEM))
        self._records: dict[str, bytes] = {}
        self._engines: WeakSet[Engine] = WeakSet()
        self._lock = threading.Lock()

    def attach(self, engine: Engine) -> None:
        """Give an engine every live item, and from now on every change."""
        with self._lock:
            self._engines.add(engine)
            ids = list(self._records)
        for some in batches(ids, _AT_ONCE // 4):
            with self._lock:
                engine.update_items({key: live_record(self._records.get(key)) for key in some})
            yield_to_requests()

    def _changed(self, ids: Sequence[str]) -> None:
        self._fetch(ids)

    def _fetch(self, ids: Collection[str]) -> None:
        for some in batches(ids):
            records, epochs = self.shards.read(some)
            if self._same_epoch(epochs[0]):
                self._take(records)

    def _reload(self, shard: int) -> None:
        gone = set(self._records)
        for records in self.shards.scan(shard):
            gone.difference_update(records)
            self._take(records)
        if self._same_epoch(self.shards.heads()[shard].epoch):
            self._take(dict.fromkeys(gone))

    def _known(self, shard: int) -> Records:
        return self._records

    def _same_epoch(self, epoch: bytes | None) -> bool:
        """If not, Redis was flushed a moment ago, and an absent record is no deleted one."""
        return epoch is not None and epoch == self._heads[0].epoch

    def _take(self, records: Records) -> None:
        changed = [key for key, record in records.items() if self._records.get(key) != record]
        for some in batches(changed, _AT_ONCE):
            values = {key: live_record(records[key]) for key in some}
            with self._lock:
                for engine in self._engines:
                    engine.update_items(values)
                for key in some:
                    if record := records[key]:
                        self._records[key] = record
                    else:
                        del self._records[key]
            time.sleep(0)
