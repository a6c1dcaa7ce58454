"""Memory that the workers of one server share. No folder or disk is involved.

A block of memory is a file with no name. Each worker notes in a common table which blocks it has
open, and another worker opens the same block through /proc. So a block ends with its last user,
however that one ends. Where there is no /proc, every worker makes blocks of its own.
"""

import errno
import fcntl
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

_BUCKETS = 1 << 16  # Two keys in one bucket cost no more than a second copy of one block.
_ENTRY_BYTES = 8  # A process id and a file descriptor.
_COMPLETE = 0o600  # The mode of a block that has been filled.


@dataclass(frozen=True)
class _Table:
    file: FileIO
    entries: np.typing.NDArray[np.int32]
    """[bucket, worker, (process id, file descriptor)]"""
    place: int


_table: _Table | None = None


def memory_file(name: str, size: int = 0) -> FileIO:
    """A file of zeros that no folder lists. Only the pages that are written take memory."""
    if hasattr(os, "memfd_create"):
        file = FileIO(os.memfd_create(f"widerank-{name}"), "r+")
    else:
        with tempfile.TemporaryFile() as unlinked:
            file = FileIO(os.dup(unlinked.fileno()), "r+")
    file.truncate(size)
    return file


def new_table(workers: int) -> FileIO:
    """For a supervisor to pass to each of its workers."""
    return memory_file("blocks", _BUCKETS * workers * _ENTRY_BYTES)


def join(table: FileIO, place: int) -> None:
    """Share blocks from now on. `place` is this worker's number, which its replacement reuses."""
    global _table
    entries = np.frombuffer(mmap.mmap(table.fileno(), 0), np.int32)
    _table = _Table(table, entries.reshape(_BUCKETS, -1, 2), place)


def has_peers() -> bool:
    return _table is not None


def block(
    key: str, size: int, access: int, fill: Callable[[FileIO], None] | None = None
) -> mmap.mmap:
    """The block that another worker has for this key, or else a new one, written by `fill`."""
    with locked(key), _find(key) or _make(key, size, fill) as file:
        memory = mmap.mmap(file.fileno(), size, access=access)
        if _table:
            descriptor = os.dup(file.fileno())
            weakref.finalize(memory, os.close, descriptor)
            _table.entries[_bucket(key), _table.place] = os.getpid(), descriptor
        return memory


@contextmanager
def locked(key: str, wait: bool = True) -> Iterator[None]:
    """Keep other workers out, but not other threads. Without `wait`, it may raise OSError."""
    if _table is None:
        yield
        return
    while True:
        try:
            fcntl.lockf(
                _table.file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, _bucket(key)
            )
            break
        except OSError as error:
            # The kernel knows only processes. It sees a deadlock where two workers each load one
            # model on one thread, and wait for the other's model on another.
            if error.errno != errno.EDEADLK:
                raise
            time.sleep(0.01)
    try:
        yield
    finally:
        fcntl.lockf(_table.file, fcntl.LOCK_UN, 1, _bucket(key))


def _bucket(key: str) -> int:
    return xxh3_64_intdigest(key.encode()) % _BUCKETS


def _make(key: str, size: int, fill: Callable[[FileIO], None] | None) -> FileIO:
    file = memory_file(key, size)
    try:
        if fill:
            fill(file)
        os.fchmod(file.fileno(), _COMPLETE)
    except BaseException:
        file.close()
        raise
    return file


def _find(key: str) -> FileIO | None:
    if _table is None or not hasattr(os, "O_PATH"):
        return None
    for pid, descriptor in _table.entries[_bucket(key)].tolist():
        with suppress(OSError):
            # The entry may be stale, and name some other file. O_PATH looks without opening it.
            found = os.open(f"/proc/{pid}/fd/{descriptor}", os.O_PATH)
            try:
                link = Path(f"/proc/self/fd/{found}")
                same = link.readlink().name == f"memfd:widerank-{key} (deleted)"
                if same and os.fstat(found).st_mode & 0o777 == _COMPLETE:
                    return FileIO(link, "r+")
            finally:
                os.close(found)
    return None
