"""Parses large requests in short steps, so that other requests are served between them."""

import asyncio
from collections.abc import Generator
from time import perf_counter
from typing import TypeAlias, TypeVar, cast

from widerank.errors import OverloadedError

_T = TypeVar("_T")

Steps: TypeAlias = Generator[None, None, _T]
"""Work that yields after each short piece, and returns its result."""

LARGE_BYTES = 1 << 20
"""A smaller body is parsed at once, in a few milliseconds."""
_MOST_WAITING_BYTES = 64 << 20
_TURN = 0.001


class LargeRequests:
    """Parses one large request at a time. That bounds the memory that they take, and the time
    for which they keep the event loop from other requests."""

    def __init__(self, models: int = 1) -> None:
        """Each of a worker's `models` has one of these, with an equal part of the memory."""
        self._most_bytes = _MOST_WAITING_BYTES // models
        self._lock = asyncio.Lock()
        self._bytes = 0

    async def parse(self, steps: Steps[_T], size: int) -> _T:
        """`size` is the body's, in bytes."""
        if size < LARGE_BYTES:
            return await _run(steps, pause=False)
        if self._bytes >= self._most_bytes:
            raise OverloadedError("too many large requests are waiting; retry later")
        self._bytes += size
        try:
            async with self._lock:
                return await _run(steps, pause=True)
        finally:
            self._bytes -= size


async def _run(steps: Steps[_T], pause: bool) -> _T:
    resumed = perf_counter()
    try:
        while True:
            next(steps)
            if pause and perf_counter() - resumed > _TURN:
                await asyncio.sleep(0)
                resumed = perf_counter()
    except StopIteration as end:
        return cast(_T, end.value)
