"""How work that has no budget gives way to requests: loading, shadows, explanations and writes.

Such work runs on a background thread, and calls `yield_to_requests` between short pieces. On an
idle server that costs next to nothing. Under traffic the thread rests for most of the time, so
that a request seldom waits for the GIL.
"""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_PIECE = 0.0002  # Seconds of work between two rests.
_SHARE = 0.07  # Of one core, under traffic.
_LONGEST_REST = 0.05
_QUIET = 0.1  # Seconds without a request, after which the server counts as idle.
_NICENESS = 10  # Not the lowest priority: a thread that never gets a core may hold the GIL.


class Traffic:
    """When a worker last had a request to rank, on `time.perf_counter`'s clock."""

    latest = -_QUIET


class _Thread(threading.local):
    traffic: Traffic | None = None
    resumed = 0.0


_thread = _Thread()


def enter_background(traffic: Traffic) -> None:
    """Make the calling thread a background thread, for good."""
    _thread.traffic, _thread.resumed = traffic, time.thread_time()
    if sys.platform == "linux":  # No other system has a priority for each thread.
        thread = threading.get_native_id()
        with suppress(PermissionError):
            niceness = os.getpriority(os.PRIO_PROCESS, thread)
            os.setpriority(os.PRIO_PROCESS, thread, niceness + _NICENESS)


def background_thread(name: str, traffic: Traffic) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, name, enter_background, (traffic,))


def yield_to_requests() -> None:
    """For long work to call between its pieces. It does nothing outside a background thread."""
    if _thread.traffic and (worked := time.thread_time() - _thread.resumed) > _PIECE:
        busy = time.perf_counter() - _thread.traffic.latest < _QUIET
        # Even a sleep of 0 lets go of the GIL, for the first request after a quiet spell.
        time.sleep(min(worked / _SHARE - worked, _LONGEST_REST) if busy else 0)
        _thread.resumed = time.thread_time()
