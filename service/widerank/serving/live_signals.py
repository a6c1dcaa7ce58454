"""Keeps every loaded version's signals up with feedback, on a thread of its own.

A worker appends the events that it is sent to a log, and counts only what it reads back. So all
workers and replicas count the same events in the same order, and no request waits for any of it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from weakref import WeakKeyDictionary

import msgspec
from prometheus_client import Counter, Gauge

from widerank.errors import WiderankError
from widerank.features.forgotten import NOBODY, Forgotten, KnownForgotten
from widerank.pacing import Traffic, enter_background, yield_to_requests
from widerank.ranking.engine import Engine
from widerank.serving.memory_events import MemoryEvents
from widerank.signals.anonymising import Anonymiser, without_users
from widerank.signals.event_log import EVENT, START, Batch, EventLog
from widerank.signals.keyed_rows import Keys
from widerank.signals.live import LiveState, Problem
from widerank.signals.seen import SeenItems
from widerank.signals.subjects import SubjectReader, Subjects
from widerank.telemetry.logs import model_log
from widerank.telemetry.metrics import NAME

_POLL_SECONDS = 0.1
_STEP_BYTES = 4096 * EVENT.itemsize  # In one entry of the log, and counted in one step.
_MOST_WAITING_BYTES = 32 << 20
_CLOSING_SECONDS = 5
# How long a version may catch up before it takes traffic. After that, it serves from its stored
# state until it has caught up, since a rollback must not wait for a long log.
_START_SECONDS, _SWITCH_SECONDS = 30, 2

_DROPPED = Counter("widerank_events_dropped", "Events that waited too long to be shared.", [NAME])
_PROBLEMS = Gauge(
    "widerank_feedback_problem",
    "Whether the live version's feedback has this problem.",
    ["problem", NAME],
    multiprocess_mode="livemax",
)


class SignalsInfo(msgspec.Struct):
    features: dict[str, str]
    """What each signal says."""
    live: bool
    """Whether requests see feedback, or else the state at the end of the version's log."""
    events: int
    """Counted since the end of the version's log."""
    problems: dict[Problem, str]


def live_state(engine: Engine) -> LiveState:
    """It holds no reference to the engine."""
    stored, catalog = engine.version.signals, engine.assembler.catalog
    assert stored
    assert catalog
    reader = SubjectReader(stored.definition, engine.version.encoder)

    def subjects(users: Keys, items: Keys) -> Subjects:
        return reader.read(users, items, catalog.inputs_of_hashes(items))

    return LiveState(stored, engine.version.manifest.contract.heads, subjects)


class _Reader:
    """One version's way through the log."""

    def __init__(self, engine: Engine, seen: SeenItems) -> None:
        assert engine.assembler.signals
        self._signals = engine.assembler.signals
        self._signals.seen = seen
        self._offers_seen = "seen" in engine.scope.derived
        self.live = live_state(engine)
        self._position = START
        self._unread: deque[Batch] = deque()
        self._caught_up = False
        self.may_serve = threading.Event()

    def step(self, log: EventLog, forgotten: Forgotten) -> bool:
        """Count some more events. True if there may be others."""
        self.live.forget(forgotten)
        batches, size, more = [], 0, True
        try:
            while more and size < _STEP_BYTES:
                if self._unread:
                    batches.append(self._unread.popleft())
                    size += len(batches[-1].events)
                else:
                    page, position = log.read(self._position)
                    self._unread += page
                    if self._offers_seen:
                        self._signals.seen.add(page, position)
                    more, self._position = position != self._position, position
        finally:
            self.live.add(batches)
        # Part of the way through an old log, the state may be one-sided by chance.
        self._caught_up |= not more
        if self._caught_up:
            self._signals.state = self.live.state
            self.may_serve.set()
        return more


class LiveSignals:
    """It opens no log and starts no thread until a version has signals or an event comes."""

    def __init__(
        self,
        open_log: Callable[[], EventLog],
        traffic: Traffic,
        model_name: str = "",
        forgotten: KnownForgotten | None = None,
    ) -> None:
        self._forgotten, self._anonymised = forgotten or KnownForgotten(), NOBODY
        self._model_name, self._log = model_name, model_log(__name__, model_name)
        self._dropped = _DROPPED.labels(model_name)
        self._open_log = open_log
        self._traffic = traffic
        self._lock = threading.Lock()
        self._readers: WeakKeyDictionary[Engine, _Reader] = WeakKeyDictionary()
        self._seen = SeenItems()
        self._waiting: deque[Batch] = deque()
        self._waiting_bytes = 0
        self._position = START
        self._failures: dict[str, str] = {}
        self._patience = _START_SECONDS
        self._reported = False
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    def attach(self, engine: Engine) -> None:
        """Give an engine the logged feedback, and from now on all that comes."""
        if engine.assembler.signals:
            reader = _Reader(engine, self._seen)
            with self._lock:
                self._readers[engine] = reader
                self._start()
            self._wake.set()
            reader.may_serve.wait(self._patience)

    def submit(self, batch: Batch) -> None:
        """Returns at once. While the log is away, the oldest events make room for new ones."""
        with self._lock:
            self._start()
            self._waiting.append(batch)
            self._waiting_bytes += _size(batch)
            while self._waiting_bytes > _MOST_WAITING_BYTES:
                dropped = self._waiting.popleft()
                self._waiting_bytes -= _size(dropped)
                self._dropped.inc(len(dropped.events) // EVENT.itemsize)

    def info(self, engine: Engine) -> SignalsInfo | None:
        with self._lock:
            reader = self._readers.get(engine)
        stored, signals = engine.version.signals, engine.assembler.signals
        if not (reader and stored and signals):
            return None
        problems = reader.live.problems(time.time())
        if failure := next(iter(self._failures.copy().values()), None):
            problems[Problem.UNSHARED] = failure
        features = {
            name: stored.definition.in_words(name) for name in engine.version.encoder.derived
        }
        return SignalsInfo(features, signals.state is not stored, reader.live.events, problems)

    def refresh(self, live: Engine) -> None:
        """Bring the metrics up to date. To be called often, once the worker serves."""
        self._patience = _SWITCH_SECONDS
        info = self.info(live)
        if info or self._reported:
            self._reported = True
            for problem in Problem:
                _PROBLEMS.labels(problem, self._model_name).set(
                    info is not None and problem in info.problems
                )

    def close(self) -> None:
        """Shares what is still waiting."""
        self._closing.set()
        self._wake.set()
        if self._thread:
            self._thread.join(_CLOSING_SECONDS)

    def _start(self) -> None:
        if self._thread is None:
            log = self._open_log()
            self._thread = threading.Thread(None, self._run, "signals", [log], daemon=True)
            self._thread.start()

    def _run(self, log: EventLog) -> None:
        enter_background(self._traffic)
        while not self._closing.is_set():
            self._attempt("written", self._publish, log)
            if self._attempt("read", self._follow, log):
                yield_to_requests()
            elif self._wake.wait(_POLL_SECONDS):
                self._wake.clear()
        self._attempt("written", self._publish, log)

    def _attempt(self, action: str, work: Callable[[EventLog], bool | None], log: EventLog) -> bool:
        try:
            more = work(log)
        except Exception as error:  # The thread must outlive whatever the log holds or does.
            expected = isinstance(error, OSError | WiderankError)
            cause = getattr(error, "strerror", None) or error if expected else "an internal error"
            message = f"the log of events cannot be {action}: {cause}"
            if action not in self._failures:
                self._log.warning(message, exc_info=not expected)
            self._failures[action] = message
            return False
        if self._failures.pop(action, None):
            self._log.info("the log of events can be %s again", action)
        return bool(more)

    def _publish(self, log: EventLog) -> None:
        """What was waiting when it began. If an append both fails and lands, its events are
        appended twice, and readers drop the repeats."""
        left, forgotten = self._waiting_bytes, self._forgotten.users
        if isinstance(log, MemoryEvents) and forgotten is not self._anonymised:
            log.rewrite(Anonymiser(forgotten))  # `widerank forget` cannot reach this log.
            self._anonymised = forgotten
        while left > 0 and (batch := self._next_batch()):
            left -= _size(batch)
            try:
                if (kept := without_users(batch, forgotten)).events:
                    log.append(kept)
            except Exception:
                with self._lock:
                    self._waiting.appendleft(batch)
                    self._waiting_bytes += _size(batch)
                raise

    def _next_batch(self) -> Batch | None:
        """The first waiting batches as one, which is far cheaper to store and to read."""
        with self._lock:
            if not self._waiting:
                return None
            parts = [self._waiting.popleft()]
            size = len(parts[0].events)
            while self._waiting and self._waiting[0].heads == parts[0].heads:
                if (size := size + len(self._waiting[0].events)) > _STEP_BYTES:
                    break
                parts.append(self._waiting.popleft())
            self._waiting_bytes -= sum(map(_size, parts))
        return msgspec.structs.replace(parts[-1], events=b"".join(part.events for part in parts))

    def _follow(self, log: EventLog) -> bool:
        with self._lock:
            readers = list(self._readers.values())
        self._seen.forget(self._forgotten.users)
        if not readers:  # A log in Redis is trimmed by what its writers have read.
            before, self._position = self._position, log.read(self._position)[1]
            return self._position != before
        try:
            return sum(reader.step(log, self._forgotten.users) for reader in readers) > 0
        except Exception:
            for reader in readers:
                reader.may_serve.set()
            raise


def _size(batch: Batch) -> int:
    """With the objects that hold it, which outweigh a single event."""
    return len(batch.events) + 128
