"""One worker's use of Redis."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic, perf_counter

from msgspec import UNSET

from widerank.features.spec import Side
from widerank.ranking.engine import Engine
from widerank.ranking.query import Query
from widerank.store import metrics
from widerank.store.connection import Connection, SettingsError, StoreError
from widerank.store.events import RedisEvents
from widerank.store.expiry import current_values
from widerank.store.follower import Follower, Refresh
from widerank.store.items import Items
from widerank.store.prefix import DEFAULT_PREFIX
from widerank.store.published_schema import publish_schema
from widerank.store.schema import Schema, former_spelling
from widerank.store.users import Users
from widerank.store.writes import Write

_BUDGET_SHARE = 0.4  # A request waits for its user until this much of its budget has gone.
_LONGEST_WAIT = 1.0
_RENEW_SECONDS = 5.0
_WRITERS = 8
_MOST_WRITES = 256


class Store:
    def __init__(self, url: str, user_cache_mb: int, prefix: str = DEFAULT_PREFIX) -> None:
        """Reads the live items. Raises for a wrong URL, password or ACL, but not for an outage."""
        self._connection = Connection(url, prefix=prefix)
        self.users = Users(self._connection, user_cache_mb << 20)
        self.items = Items(self._connection)
        self._published: Schema | None = None
        self._renewed = 0.0
        self._writers = ThreadPoolExecutor(_WRITERS, "write")
        self._writing = 0
        self._hits = metrics.LOOKUPS.labels("user", "hit")
        self._misses = metrics.LOOKUPS.labels("user", "miss")
        for follower in (self.items, self.users):
            try:
                follower.catch_up()
            except SettingsError:
                raise
            except StoreError as error:
                follower.fail(error)
            follower.start()

    def close(self) -> None:
        for follower in (self.items, self.users):
            follower.stop()

    def event_log(self, model: str) -> RedisEvents:
        return RedisEvents(self._connection, model)

    def renew(self, schema: Schema) -> None:
        """Keep the published names from expiring. To be called often, off the event loop."""
        due = schema is not self._published or monotonic() - self._renewed > _RENEW_SECONDS
        if due and self.items.current:
            self._published, self._renewed = schema, monotonic()
            with suppress(StoreError):
                publish_schema(self._connection, schema)

    async def write(self, side: Side, write: Write) -> str | None:
        """Store records and have this worker rank with them; or say why Redis did not."""
        follower = self.users if side is Side.USER else self.items
        if self._writing >= (1 if follower.unreachable else _MOST_WRITES):
            return "earlier writes are still waiting for Redis; try again"
        self._writing += 1
        try:
            if write.patch:  # If Redis has just lost the records, they are put back first.
                await _refresh(follower, (), _LONGEST_WAIT)
            await asyncio.wrap_future(self._writers.submit(write.apply, follower.shards))
        except StoreError as error:
            return str(error)
        finally:
            self._writing -= 1
        await _refresh(follower, (), _LONGEST_WAIT)
        return None

    async def supply(self, engine: Engine, query: Query, arrival: float, budget: float) -> bool:
        """Give a query its users' live values. False if any live value may be out of date."""
        up_to_date = not (self.items.may_be_stale and engine.assembler.catalog)
        ids = engine.assembler.user_ids(query) if self.users.in_use else []
        found = {key: self.users.cached(key) for key in ids if key}
        if not found:
            return up_to_date
        formers = {
            key: former
            for key, (record, _) in found.items()
            if record is None and (former := former_spelling(key))
        }
        for former in formers.values():
            found[former] = self.users.cached(former)
        if wanted := [key for key, (_, fresh) in found.items() if not fresh]:
            self._misses.inc()
            seconds = min(arrival + _BUDGET_SHARE * budget - perf_counter(), _LONGEST_WAIT)
            # Read the user even if this request cannot wait, so that the next finds it cached.
            if self.users.answers_within(min(_BUDGET_SHARE * budget, _LONGEST_WAIT)):
                await _refresh(self.users, wanted, seconds)
                found |= {key: self.users.cached(key) for key in wanted}
            up_to_date &= all(found[key][1] for key in wanted)
        else:
            self._hits.inc()
        records = {}
        for key, (record, _) in found.items():
            records[key] = current_values(record)
            up_to_date &= not self.users.may_be_lost(key, record)
        for key, former in formers.items():
            records[key] = records[key] or records[former]
        if len(ids) == 1:
            query.stored = records[ids[0] or ""]
        else:
            rows = [records.get(key or "", {}) for key in ids]
            names = {name for record in records.values() for name in record}
            query.stored = {name: [row.get(name, UNSET) for row in rows] for name in names}
        return up_to_date and not self.users.may_be_stale


async def _refresh(follower: Follower, ids: Sequence[str], seconds: float) -> None:
    """Have a follower read these ids, or catch up if there are none. Waits at most `seconds`."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def finish() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    follower.submit(Refresh(finish, ids))
    timer = loop.call_later(seconds, done.set)
    await done.wait()
    timer.cancel()
