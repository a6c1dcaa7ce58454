"""Gives a retired version's memory back to the system."""

import ctypes
import gc


def release_unused() -> None:
    # numpy leaves cycles behind each file that it opens, and a worker seldom collects by itself.
    gc.collect(1)
    # glibc keeps freed pages that lie below one in use. Other C libraries lack the call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
