"""Keeps a background thread from taking a core that a request wants."""

import os
import sys
import threading
from contextlib import suppress

# Not the lowest: a thread that never gets a core may be holding the GIL.
_NICENESS = 10


def yield_to_requests() -> None:
    """Lower the calling thread's priority for good. Only Linux has one for each thread."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        with suppress(PermissionError):
            own = os.getpriority(os.PRIO_PROCESS, thread)
            os.setpriority(os.PRIO_PROCESS, thread, own + _NICENESS)
