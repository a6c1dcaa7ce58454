"""The log of live feedback as files in the log folder, for servers without Redis."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from widerank.journal.files import replacing
from widerank.signals.event_log import MOST_BYTES, MOST_SECONDS, Batch, Position, decoded

_SEGMENTS = 20  # The log is kept in about so many files, and trimmed by whole ones.
_PAGE_BYTES = 1 << 18

_encode = msgspec.json.Encoder().encode
_decoder = msgspec.json.Decoder(Batch)


class FolderEvents:
    """An `EventLog`. All workers append to the latest file, in turn, a batch on each line.

    A file is named for when it was started, in nanoseconds. A position is that and an offset.
    """

    def __init__(self, log_dir: Path, model: str, most_bytes: int = MOST_BYTES) -> None:
        self._folder = log_dir / "signals" / model
        self._most_bytes = most_bytes

    def append(self, batch: Batch) -> None:
        for folder in (*self._folder.parents[1::-1], self._folder):
            folder.mkdir(0o700, exist_ok=True)
        with (
            self._locked(),
            open(self._path(self._writable_segment()), "ab", opener=_private) as file,
        ):
            # The first newline ends a line that a crash or a full disk has torn.
            file.write(b"\n" + _encode(batch) + b"\n")

    def rewrite(self, change: Callable[[Batch], Batch]) -> None:
        """Change the batches. `change` must keep each one's size, so that readers' positions hold.

        A torn line, which no reader counts, is blanked.
        """
        for path in map(self._path, self._segments()):
            with self._locked(), suppress(FileNotFoundError):
                lines = path.read_bytes().split(b"\n")
                if (changed := [_changed(line, change) for line in lines]) != lines:
                    with replacing(path) as file:
                        file.write(b"\n".join(changed))

    def read(self, after: Position) -> tuple[list[Batch], Position]:
        # Listed first: a file that has a successor by then is complete.
        for segment in self._segments():
            if segment >= after[0]:
                offset = after[1] if segment == after[0] else 0
                if lines := self._whole_lines(segment, offset):
                    return decoded(lines, _decoder), (segment, offset + sum(map(len, lines)))
        return [], after

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with open(self._folder / "lock", "ab", opener=_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _whole_lines(self, segment: int, offset: int) -> list[bytes]:
        with suppress(FileNotFoundError), self._path(segment).open("rb") as file:
            file.seek(offset)
            lines = file.readlines(_PAGE_BYTES)
            whole = (place for place, line in enumerate(lines) if not line.endswith(b"\n"))
            return lines[: next(whole, None)]
        return []

    def _writable_segment(self) -> int:
        segments, now = self._segments(), time.time_ns()
        if segments:
            is_full = self._path(segments[-1]).stat().st_size > self._most_bytes / _SEGMENTS
            if not is_full and (now - segments[-1]) / 1e9 < MOST_SECONDS / _SEGMENTS:
                return segments[-1]
        size = 0
        for path in map(self._path, reversed(segments)):
            status = path.stat()
            size += status.st_size
            if size > self._most_bytes or now / 1e9 - status.st_mtime > MOST_SECONDS:
                path.unlink()
        return max(now, max(segments, default=0) + 1)

    def _segments(self) -> list[int]:
        stems = (path.stem for path in self._folder.glob("*.events"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _path(self, segment: int) -> Path:
        return self._folder / f"{segment}.events"


def _changed(line: bytes, change: Callable[[Batch], Batch]) -> bytes:
    for batch in decoded([line], _decoder):
        changed = change(batch)
        return line if changed is batch else _encode(changed).ljust(len(line))
    return line if line.endswith(b"}") else b" " * len(line)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
