"""Keeps a worker's copy of live features in step with Redis, on a thread of its own."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic

from widerank.store import metrics
from widerank.store.checked import CheckedShard, DataLostError, went_back
from widerank.store.connection import StoreError
from widerank.store.expiry import unexpired
from widerank.store.recovery import Recovery
from widerank.store.schema import Records
from widerank.store.shards import START, Head, Lost, Shards

_POLL_SECONDS = 0.2
_WRITE_CHECK_SECONDS = 1.0
_STALE_SECONDS = 2.0
_SWEEP_SECONDS = 1.0  # After a page in which nothing had expired.

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Refresh:
    """A request to the follower's thread, which calls `done` afterwards, even if it failed."""

    done: Callable[[], object]
    ids: Sequence[str] = ()
    """Records to read. With none, the request is to catch up with Redis."""


class Follower(ABC):
    holds_all: bool
    """Whether this copy has every record, or only some."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self.unreachable = False
        self.in_use = True  # Until Redis is known to hold nothing.
        self._checked = [CheckedShard(shards, number) for number in range(shards.count)]
        # By shard, the state of Redis that this copy has wholly taken in.
        self._heads = [Head()] * shards.count
        self._positions = [START] * shards.count
        self._requests: SimpleQueue[Refresh | None] = SimpleQueue()
        self._caught_up_at = self._write_checked_at = -_STALE_SECONDS
        self._writable = True
        self._busy_since: float | None = None
        self._sweep_at, self._swept_shard, self._sweep_cursor = 0.0, 0, 0
        self._losses = metrics.LOSSES.labels(shards.side)
        self._incomplete = metrics.INCOMPLETE.labels(shards.side)
        self._up = metrics.UP.labels(shards.side)
        self._thread = threading.Thread(target=self._run, name=f"{shards.side}s", daemon=True)

    @property
    def current(self) -> bool:
        return not self.unreachable and monotonic() - self._caught_up_at < _STALE_SECONDS

    @property
    def may_be_stale(self) -> bool:
        """Whether there may be live values, and this copy of them may be out of date."""
        return self.in_use and not self.current

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._requests.put(None)
        self._thread.join(_STALE_SECONDS)

    def submit(self, request: Refresh) -> None:
        self._requests.put(request)

    def catch_up(self) -> None:
        """Take in every write so far, or raise."""
        start, heads = monotonic(), self.shards.heads()
        self.in_use = any(head != Head() for head in (*heads, *self._heads))
        for shard, head in zip(self._checked, heads, strict=True):
            if shard.needs_recovery or not head == shard.head == self._heads[shard.number]:
                self._update(shard)
        self._caught_up_at = start
        if start - self._write_checked_at > _WRITE_CHECK_SECONDS:
            self._check_writable()
        self._up.set(self._writable)
        self._incomplete.set(any(head.lost is not Lost.NONE for head in self._heads))
        if self.unreachable:
            self.unreachable = False
            _log.info("Redis is back: live %s features are current", self.shards.side)

    def fail(self, error: Exception) -> None:
        if not self.unreachable:
            self.unreachable = True
            expected = isinstance(error, StoreError)
            _log.warning(
                "serving the last known %s features: %s",
                self.shards.side,
                error if expected else "what Redis holds cannot be used",
                exc_info=not expected,
            )
        self._up.set(0)

    @abstractmethod
    def _changed(self, shard: CheckedShard, ids: Collection[str]) -> None:
        """These records were written or deleted."""

    @abstractmethod
    def _reload(self, shard: CheckedShard) -> None:
        """Any of a shard's records may have been written or deleted."""

    @abstractmethod
    def _known(self, number: int) -> Records:
        """The records of a shard that this copy has, with None where it knows there is none."""

    @abstractmethod
    def _fetch(self, ids: Collection[str]) -> None:
        """Read these records into this copy."""

    @abstractmethod
    def _expire(self) -> None:
        """Drop what may no longer be served. It needs no Redis."""

    def _sweep(self) -> None:
        """Free Redis of some expired values. No reader would use them anyway."""
        expiring = [number for number, head in enumerate(self._heads) if head.expiring]
        if not expiring or monotonic() < self._sweep_at or not (self.current and self._writable):
            return
        shard, swept = expiring[self._swept_shard % len(expiring)], 0
        with suppress(StoreError):  # The next poll reports an outage.
            self._sweep_cursor, swept = self.shards.sweep(shard, self._sweep_cursor)
        self._swept_shard += self._sweep_cursor == 0
        self._sweep_at = 0 if swept else monotonic() + _SWEEP_SECONDS

    def _update(self, shard: CheckedShard) -> None:
        """If this raises, the copy has lost nothing, and the next call starts again."""
        with suppress(DataLostError):
            shard.check()
        if shard.needs_recovery:
            self._recover(shard)
        head, position = shard.head, shard.position
        if shard.needs_recovery or not self._follow_log(shard, position):
            self._reload(shard)
        self._heads[shard.number], self._positions[shard.number] = head, position
        shard.needs_recovery = False

    def _follow_log(self, shard: CheckedShard, until: bytes) -> bool:
        """False if the log no longer has the position that this copy had reached."""
        for page in self.shards.log(shard.number, self._positions[shard.number], until):
            if not page or page[0].position != self._positions[shard.number]:
                return False
            self._changed(shard, {key: None for entry in page[1:] for key in entry.ids})
            self._positions[shard.number] = page[-1].position
        return True

    def _recover(self, shard: CheckedShard) -> None:
        """Put back what Redis has lost, so that replicas agree, also those that start later."""
        number = shard.number
        seen, position = self._heads[number], self._positions[number]
        shard.restart()
        self._losses.inc()
        flushed = shard.head.epoch != seen.epoch
        copy = {key: unexpired(record) for key, record in self._known(number).items()}
        if not self.holds_all:
            reverted = not flushed or went_back(position, self.shards.last_logged(number, position))
            self.shards.mark(number, Lost.ANY if reverted or seen.lost is Lost.ANY else Lost.ABSENT)
        elif not flushed:  # What only Redis has was deleted after its snapshot.
            copy = {**{key: None for page in shard.scan() for key in page}, **copy}
        count = Recovery(shard, copy, position).run()
        shard.check()
        remedy = "; store the others again, then run `widerank features restored`"
        _log.error(
            "Redis lost live %s features (shard %d); this worker put back %d%s",
            *(self.shards.side, number, count, "" if self.holds_all else remedy),
        )

    def _check_writable(self) -> None:
        """A replica answers polls as a primary does, so only a write can tell them apart."""
        self._write_checked_at = monotonic()
        try:
            self.shards.require_writable()
        except StoreError as error:
            if self._writable:
                _log.warning("live %s features cannot be written: %s", self.shards.side, error)
            self._writable = False
        else:
            if not self._writable:
                _log.info("live %s features can be written again", self.shards.side)
            self._writable = True

    def _run(self) -> None:
        due = 0.0
        while (requests := self._next_requests(due)) is not None:
            self._busy_since = monotonic()
            reads = [request for request in requests if request.ids]
            catch_ups = [request for request in requests if not request.ids]
            if reads and not self.unreachable:
                self._attempt(partial(self._fetch, {key for read in reads for key in read.ids}))
            for request in reads:
                request.done()
            polls = monotonic() >= due
            if polls or catch_ups:
                self._attempt(self._expire)
                self._attempt(self.catch_up)
            for request in catch_ups:
                request.done()
            if polls:
                self._attempt(self._sweep)
                due = monotonic() + _POLL_SECONDS
            self._busy_since = None

    def _next_requests(self, due: float) -> list[Refresh] | None:
        """All that are waiting, so that they share a round trip. None once stopped."""
        try:
            requests = [self._requests.get(timeout=max(0.0, due - monotonic()))]
        except Empty:
            return []
        requests += [self._requests.get() for _ in range(self._requests.qsize())]
        return None if None in requests else list(filter(None, requests))

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # The thread must outlive whatever Redis holds or does.
            self.fail(error)
