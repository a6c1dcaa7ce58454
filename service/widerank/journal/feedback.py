"""The feedback log. Requests that arrive during one flush to disk share the next."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec

from widerank.errors import OverloadedError
from widerank.journal.files import Files
from widerank.journal.records import Reaction

_MOST_WAITING_BYTES = 32 << 20
_MOST_SECONDS = 10

_encode_lines = msgspec.json.Encoder().encode_lines


@dataclass
class _Group:
    lines: bytearray = field(default_factory=bytearray)
    written: asyncio.Event = field(default_factory=asyncio.Event)
    error: OSError | None = None


class FeedbackLog:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._thread = ThreadPoolExecutor(1, "feedback")
        self._lock = threading.Lock()
        self._next: _Group | None = None

    async def append(self, reactions: list[Reaction]) -> None:
        """Returns once all are on disk. If it raises, sending them again is harmless."""
        lines = _encode_lines(reactions)
        with self._lock:
            if self._next is None:
                self._next = _Group()
                self._thread.submit(self._write, self._next, asyncio.get_running_loop())
            group = self._next
            if len(group.lines) > _MOST_WAITING_BYTES:
                raise OverloadedError("more feedback is waiting than the disk takes; retry later")
            group.lines += lines
        try:
            await asyncio.wait_for(group.written.wait(), _MOST_SECONDS)
        except TimeoutError:
            raise OverloadedError("the log's disk does not answer; retry later") from None
        if group.error:
            raise OverloadedError(
                f"feedback cannot be stored ({group.error.strerror}); retry later"
            )

    def close(self) -> None:
        self._thread.submit(self._files.close)
        self._thread.shutdown(wait=False)

    def _write(self, group: _Group, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            self._next = None
        try:
            self._files.append(bytes(group.lines), durably=True)
        except OSError as error:
            group.error = error
        loop.call_soon_threadsafe(group.written.set)
