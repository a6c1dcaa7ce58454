"""Keeps a background thread from taking a core, or the GIL, that a request wants."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Not the lowest: a thread that never gets a core may be holding the GIL.
_NICENESS = 10
_SWITCH_SECONDS = 0.00005


def lower_priority() -> None:
    """Lower the calling thread's priority for good. Only Linux has one for each thread."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        with suppress(PermissionError):
            own = os.getpriority(os.PRIO_PROCESS, thread)
            os.setpriority(os.PRIO_PROCESS, thread, own + _NICENESS)


@contextmanager
def quick_switches() -> Iterator[None]:
    """A request lets go of the GIL some dozen times, and each time waits a whole switch interval
    for a busy background thread. For one thread at a time."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
