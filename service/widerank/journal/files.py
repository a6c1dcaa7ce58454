"""One worker's rotating files of one stream."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from widerank.errors import InputError
from widerank.journal.records import Stream
from widerank.repository.storage.folder import flush

MOST_BYTES = 128 << 20
MOST_SECONDS = 3600

MODEL_FILE = "model.txt"
"""Marks a folder of one named model's logs, so that readers never mix two models'."""

DRAFT_SUFFIX = ".rewriting"


def prepare_folder(folder: Path) -> None:
    remedy = "name a folder that the server may write to"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--log-dir: cannot make {folder} ({error.strerror}); {remedy}") from None
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"--log-dir: {folder} is read-only; {remedy}")


def model_folder(log_dir: Path, name: str) -> Path:
    """Where a named model's logs go."""
    prepare_folder(folder := log_dir / name)
    # A full disk must not keep the server from starting.
    with suppress(OSError), (folder / MODEL_FILE).open("x") as file:
        file.write(f"{name}\n")
    return folder


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk.

    It gets the owner, mode and times of `like`, by default `path` itself, so that a server can
    still use it and a clean-up by age still finds it.
    """
    draft, status = path.with_name(f".{path.name}{DRAFT_SUFFIX}"), (like or path).stat()
    try:
        with draft.open("wb", 1 << 20) as file:
            draft.chmod(status.st_mode & 0o666)
            with suppress(PermissionError):
                os.chown(draft, status.st_uid, status.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    flush(path.parent)


def lock(descriptor: int, operation: int = fcntl.LOCK_EX) -> None:
    """Held by a worker while it appends to a file, and by whoever rewrites that file."""
    with suppress(OSError):  # A mount without locks can still be logged to.
        fcntl.flock(descriptor, operation)


class Files:
    """Names never repeat, so any number of workers and replicas can share a folder.

    For one thread at a time.
    """

    def __init__(self, folder: Path, stream: Stream, most_bytes: int = MOST_BYTES) -> None:
        self._folder = folder
        self._stream = stream
        self._most_bytes = most_bytes
        self._descriptor: int | None = None
        self._path, self._opened = folder, 0.0

    def append(self, lines: bytes, *, durably: bool = False) -> None:
        """Write all of the lines, or raise `OSError` and leave none of them."""
        descriptor = self._current()
        size = os.fstat(descriptor).st_size
        try:
            rest = memoryview(lines)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if durably:
                os.fsync(descriptor)
        except OSError:
            try:
                os.ftruncate(descriptor, size)
            except OSError:
                self.close()  # Nothing may follow a torn line.
            raise
        finally:
            if self._descriptor is not None:
                lock(descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _current(self) -> int:
        """The file to append to, locked."""
        if self._descriptor is not None:
            lock(self._descriptor)
            with suppress(OSError):
                status, age = os.fstat(self._descriptor), time.monotonic() - self._opened
                # What is written to a file that someone has deleted or replaced is lost.
                is_there = os.path.samestat(status, self._path.stat())
                if is_there and status.st_size < self._most_bytes and age < MOST_SECONDS:
                    return self._descriptor
            self.close()
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._path = self._folder / f"{self._stream}-{stamp}-{secrets.token_hex(6)}.jsonl"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._descriptor, self._opened = os.open(self._path, flags, 0o600), time.monotonic()
        flush(self._folder)
        lock(self._descriptor)
        return self._descriptor
