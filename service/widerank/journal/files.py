"""One worker's rotating files of one stream."""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path

from widerank.errors import InputError
from widerank.journal.records import Stream

MOST_BYTES = 128 << 20
MOST_SECONDS = 3600

MODEL_FILE = "model.txt"
"""Marks a folder of one named model's logs, so that readers never mix two models'."""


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


class Files:
    """Names never repeat, so any number of workers and replicas can share a folder.

    For one thread at a time.
    """

    def __init__(self, folder: Path, stream: Stream, most_bytes: int = MOST_BYTES) -> None:
        self._folder = folder
        self._stream = stream
        self._most_bytes = most_bytes
        self._descriptor: int | None = None
        self._opened = 0.0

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

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _current(self) -> int:
        if self._descriptor is not None:
            status, age = os.fstat(self._descriptor), time.monotonic() - self._opened
            # With no link, someone has deleted the file, and what is written to it is lost.
            if status.st_nlink and status.st_size < self._most_bytes and age < MOST_SECONDS:
                return self._descriptor
            self.close()
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = self._folder / f"{self._stream}-{stamp}-{secrets.token_hex(6)}.jsonl"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._descriptor, self._opened = os.open(path, flags, 0o600), time.monotonic()
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return self._descriptor
