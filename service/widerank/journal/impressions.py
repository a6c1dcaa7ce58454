"""The impression log. Ranking never waits for it: what cannot be written is dropped and counted."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from weakref import WeakKeyDictionary

from widerank.features.forgotten import KnownForgotten
from widerank.journal.files import Files
from widerank.journal.users import answer_without
from widerank.journal.values import LineEncoder
from widerank.ranking.result import Result
from widerank.repository.version import Version

MOST_WAITING_BYTES = 64 << 20

_PAUSE = 0.1
_TURN = 0.001  # Seconds for which making a line holds the event loop.
_CLOSING_SECONDS = 5

_log = logging.getLogger(__name__)


class ImpressionLog:
    def __init__(
        self,
        files: Files,
        collected: Sequence[str],
        on_drop: Callable[[int], object],
        most_waiting: int = MOST_WAITING_BYTES,
        forgotten: KnownForgotten | None = None,
    ) -> None:
        """`on_drop` is told how many items were lost, on any thread."""
        self._files = files
        self._collected = collected
        self._on_drop = on_drop
        self._forgotten = forgotten or KnownForgotten()
        self._most_waiting = most_waiting
        self._encoders: WeakKeyDictionary[Version, LineEncoder] = WeakKeyDictionary()
        self._unfinished: set[Iterator[None]] = set()
        self._lock = threading.Lock()
        self._lines: list[bytes] = []
        self._items = self._bytes = 0
        self._failing = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain, name="impressions", daemon=True)
        self._thread.start()

    def record(self, result: Result) -> None:
        """Log a ranked request, once the calling task has sent its answer."""
        if result.ranking.items:
            # A thread that made the lines would keep the GIL from later requests for far longer.
            steps = self._enqueue(result, round(time.time(), 6))
            self._unfinished.add(steps)
            asyncio.get_running_loop().call_soon(self._advance, steps)

    def close(self) -> None:
        for steps in list(self._unfinished):
            self._advance(steps, math.inf)
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)

    def _advance(self, steps: Iterator[None], seconds: float = _TURN) -> None:
        self._unfinished.discard(steps)
        end = time.perf_counter() + seconds
        for _ in steps:
            if time.perf_counter() > end:
                self._unfinished.add(steps)
                asyncio.get_running_loop().call_soon(self._advance, steps)
                return

    def _enqueue(self, result: Result, now: float) -> Iterator[None]:
        """Yields wherever other requests may have a turn."""
        items = len(result.ranking.items)
        if self._bytes > self._most_waiting:
            self._on_drop(items)
            return
        if (encoder := self._encoders.get(result.version)) is None:
            encoder = self._encoders[result.version] = LineEncoder(result.version, self._collected)
        candidates = []
        for candidate in encoder.candidates(result):
            candidates.append(candidate)
            yield
        line = encoder.line(result, now, candidates)
        if forgotten := self._forgotten.users:
            line = answer_without(line, forgotten)
        if not line:
            return
        with self._lock:
            self._lines.append(line)
            self._items += items
            self._bytes += len(line)

    def _drain(self) -> None:
        while not self._closing.wait(_PAUSE):
            self._write()
        self._write()
        self._files.close()

    def _write(self) -> None:
        with self._lock:
            lines, items = self._lines, self._items
            self._lines, self._items, self._bytes = [], 0, 0
        if not lines:
            return
        try:
            self._files.append(b"".join(lines))
        except OSError as error:
            self._on_drop(items)
            if not self._failing:
                _log.warning("impressions are being dropped: %s", error.strerror)
            self._failing = True
        else:
            self._failing = False
