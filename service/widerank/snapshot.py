"""A version's files as they were verified, copied into memory.

Mapping the files themselves is not safe. Copying over a mapped file, even with the same bytes,
kills the process with SIGBUS, and other bytes would change its scores.
"""

import hashlib
import mmap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import FileIO
from pathlib import Path

from widerank import sharing
from widerank.errors import RepositoryError
from widerank.pacing import yield_to_requests

Stamp = tuple[int, int] | None

_LEAST_SHARED = 1 << 16  # Bytes. A smaller file is not worth a file descriptor.
_PIECE = 1 << 20


class Snapshot:
    """Make it before the files are verified. A file is copied only when it is read."""

    def __init__(self, folder: Path, checksums: Mapping[str, str]) -> None:
        self.checksums = {folder / name: checksum for name, checksum in checksums.items()}
        self._stamps = {path: stamp(path) for path in self.checksums}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Meanwhile, the arrays and graphs that this thread opens come from this snapshot."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def read(self, path: Path) -> bytes | mmap.mmap:
        """Raises if the file is no longer the one that was verified."""
        size, _ = self._stamps[path] or (0, 0)
        if size < _LEAST_SHARED:
            content = path.read_bytes()
            self._check(path, hashlib.sha256(content).hexdigest())
            return content
        key = self.checksums[path]
        return sharing.block(key, size, mmap.ACCESS_COPY, lambda copy: self._copy(path, copy))

    def _copy(self, path: Path, copy: FileIO) -> None:
        with path.open("rb") as file:
            while piece := file.read(_PIECE):
                copy.write(piece)
                yield_to_requests()
        if stamp(path) != self._stamps[path]:  # Otherwise a second hash would only cost time.
            copy.truncate()
            copy.seek(0)
            self._check(path, hashlib.file_digest(copy, "sha256").hexdigest())

    def _check(self, path: Path, checksum: str) -> None:
        if checksum != self.checksums[path]:
            raise RepositoryError(f"{path} changed while it was being loaded; try again")


_current: ContextVar[Snapshot | None] = ContextVar("snapshot", default=None)


def snapshot_of(path: Path) -> Snapshot | None:
    """The snapshot that this thread is reading, if it has this file."""
    snapshot = _current.get()
    return snapshot if snapshot and path in snapshot.checksums else None


def stamp(path: Path) -> Stamp:
    """Differs whenever the file has been written. None if there is no such file."""
    yield_to_requests()
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_ctime_ns
    return None
