"""Lets a background thread work in slices so short that no request waits long for the GIL."""

import threading
import time

_SLICE = 0.0002
_REST = 0.003


class _Pace(threading.local):
    resumed: float | None = None


_pace = _Pace()


def pace_this_thread() -> None:
    """From now on, the calling thread rests when it calls `yield_to_requests`."""
    _pace.resumed = time.perf_counter()


def yield_to_requests() -> None:
    """For long work to call between its pieces. It does nothing unless the thread is paced."""
    if _pace.resumed and time.perf_counter() - _pace.resumed > _SLICE:
        time.sleep(_REST)
        _pace.resumed = time.perf_counter()
