"""Runs work that no budget is promised for, in the time that ranking leaves."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from widerank.errors import OverloadedError
from widerank.scheduling.scheduler import Scheduler

_T = TypeVar("_T")

Pause = Callable[[], None]

MOST_WAITING = 4
MOST_SECONDS = 20

_SHARE = 0.1  # Of one core, while there is ranking to do.
_QUIET = 0.05  # Seconds without ranking after which the server counts as idle.
_LONGEST_PIECE = 0.01  # A piece that took longer was itself held up, and need not pay for it.
_POLL = 0.002


class SpareTime:
    """One piece of work at a time, on a thread of its own."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.last_ranked = 0.0
        """When a ranking was last answered, on `time.perf_counter`'s clock."""
        self._scheduler = scheduler
        self._thread = ThreadPoolExecutor(1, "spare")
        self._waiting = 0

    def check_room(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise OverloadedError("too many explanations are waiting; retry later")

    async def run(self, work: Callable[[Pause], _T], unwanted: Callable[[], bool]) -> _T:
        """`work` must call its argument every millisecond or so, which waits or raises."""
        self.check_room()
        deadline, resumed = time.perf_counter() + MOST_SECONDS, None

        def pause() -> None:
            nonlocal resumed
            now = time.perf_counter()
            if resumed and now - self.last_ranked < _QUIET:
                time.sleep(min(now - resumed, _LONGEST_PIECE) * (1 / _SHARE - 1))
            while not unwanted() and time.perf_counter() < deadline:
                if self._scheduler.idle:
                    resumed = time.perf_counter()
                    return
                time.sleep(_POLL)
            raise OverloadedError("ranking left no time to explain; lower top_k, or retry later")

        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work, pause))
        finally:
            self._waiting -= 1
