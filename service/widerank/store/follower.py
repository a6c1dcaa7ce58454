"""Keeps a worker's copy of live features in step with Redis, on a thread of its own."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic

from widerank.store import metrics
from widerank.store.connection import StoreError
from widerank.store.recovery import Recovery
from widerank.store.schema import Records
from widerank.store.shards import START, Head, Lost, Shards

_POLL_SECONDS = 0.2
_STALE_SECONDS = 2.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Errand:
    """Work for the follower's thread, which calls `done` afterwards, even if it failed."""

    done: Callable[[], object]
    ids: Sequence[str] = ()
    """Records to read. With none, the errand is to catch up with Redis."""


class Follower(ABC):
    holds_all: bool
    """Whether this copy has every record, or only some."""

    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self._heads = [Head()] * shards.count
        self._positions = [START] * shards.count
        self._errands: SimpleQueue[Errand | None] = SimpleQueue()
        self._heard = -_STALE_SECONDS
        self.away = False
        self.in_use = True  # Until Redis is known to hold nothing.
        self._busy_since: float | None = None
        self._losses = metrics.LOSSES.labels(shards.side)
        self._incomplete = metrics.INCOMPLETE.labels(shards.side)
        self._up = metrics.UP.labels(shards.side)
        self._thread = threading.Thread(target=self._run, name=f"{shards.side}s", daemon=True)

    @property
    def current(self) -> bool:
        return not self.away and monotonic() - self._heard < _STALE_SECONDS

    @property
    def doubtful(self) -> bool:
        """Whether there are, or may be, live values of which this copy may be out of date."""
        return self.in_use and not self.current

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._errands.put(None)
        self._thread.join(_STALE_SECONDS)

    def send(self, errand: Errand) -> None:
        self._errands.put(errand)

    def catch_up(self) -> None:
        """Take in every write so far, or raise."""
        start, heads = monotonic(), self.shards.heads()
        self.in_use = any(head != Head() for head in (*heads, *self._heads))
        for shard, head in enumerate(heads):
            seen = self._heads[shard]
            if head == seen:
                continue
            if head.epoch == seen.epoch and self._follow(shard):
                self._heads[shard] = head
            else:
                self._start_over(shard, head)
        self._heard = start
        self._up.set(1)
        self._incomplete.set(any(head.lost is not Lost.NONE for head in self._heads))
        if self.away:
            self.away = False
            _log.info("Redis is back: live %s features are current", self.shards.side)

    def fail(self, error: Exception) -> None:
        if not self.away:
            self.away = True
            expected = isinstance(error, StoreError)
            _log.warning(
                "serving the last known %s features: %s",
                self.shards.side,
                error if expected else "what Redis holds cannot be used",
                exc_info=not expected,
            )
        self._up.set(0)

    @abstractmethod
    def _changed(self, ids: Sequence[str]) -> None:
        """These records were written or deleted."""

    @abstractmethod
    def _reload(self, shard: int) -> None:
        """Any of a shard's records may have been."""

    @abstractmethod
    def _known(self, shard: int) -> Records:
        """The records of a shard that this copy has, with None where it knows there is none."""

    @abstractmethod
    def _fetch(self, ids: Collection[str]) -> None:
        """Read these records into this copy."""

    def _follow(self, shard: int) -> bool:
        """False if the log does not have the place that this copy had reached."""
        for changes in self.shards.changes(shard, self._positions[shard]):
            if not changes.whole:
                return False
            self._changed(changes.ids)
            self._positions[shard] = changes.position
        return True

    def _start_over(self, shard: int, head: Head) -> None:
        position = self._positions[shard]
        flushed = self._heads[shard].epoch not in (None, head.epoch)
        # A trimmed log lacks its oldest writes; one that has older writes but not ours went back.
        reverted = self.shards.last_logged(shard, position) not in (position, START)
        if flushed or reverted:
            self._recover(shard, flushed, reverted)
            head = self.shards.heads()[shard]
        self._heads[shard] = head._replace(latest=b"not yet read")
        end = self.shards.last_logged(shard)
        self._reload(shard)
        self._heads[shard], self._positions[shard] = head, end

    def _recover(self, shard: int, flushed: bool, reverted: bool) -> None:
        """Put back what Redis has lost, so that replicas agree, also those that start later."""
        copy, remedy = self._known(shard), ""
        if not self.holds_all:
            stale = reverted or self._heads[shard].lost is Lost.ANY
            self.shards.mark(shard, Lost.ANY if stale else Lost.ABSENT)
            remedy = "; store the others again, then run `widerank features restored`"
        elif not flushed:  # What only Redis has was deleted after its snapshot.
            copy = {**{key: None for some in self.shards.scan(shard) for key in some}, **copy}
        count = Recovery(self.shards, shard, copy, self._positions[shard]).run()
        self._positions[shard] = START
        self._losses.inc()
        _log.error(
            "Redis lost live %s features (shard %d); this worker put back %d%s",
            *(self.shards.side, shard, count, remedy),
        )

    def _run(self) -> None:
        due = 0.0
        while (errands := self._next_errands(due)) is not None:
            self._busy_since = monotonic()
            reads = [errand for errand in errands if errand.ids]
            waits = [errand for errand in errands if not errand.ids]
            if reads and not self.away:
                self._attempt(partial(self._fetch, {key for each in reads for key in each.ids}))
            for errand in reads:
                errand.done()
            if waits or monotonic() >= due:
                self._attempt(self.catch_up)
                due = monotonic() + _POLL_SECONDS
            self._busy_since = None
            for errand in waits:
                errand.done()

    def _next_errands(self, due: float) -> list[Errand] | None:
        """All that are waiting, so that they share a round trip. None once stopped."""
        try:
            errands = [self._errands.get(timeout=max(0.0, due - monotonic()))]
        except Empty:
            return []
        errands += [self._errands.get() for _ in range(self._errands.qsize())]
        return None if None in errands else list(filter(None, errands))

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # The thread must outlive whatever Redis holds or does.
            self.fail(error)
