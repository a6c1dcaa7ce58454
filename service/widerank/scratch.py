"""Scratch folders. One that a killed command left is removed when the next is made beside it."""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

_PREFIX = "widerank-scratch-"
_LOCK = ".lock"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder, by default under TMPDIR. In the user's own `parent` it is hidden."""
    prefix = f".{_PREFIX}" if parent else _PREFIX
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    for earlier in parent.glob(f"{prefix}*"):
        _remove_if_abandoned(earlier)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name,
        Path(name, ".new").open("wb") as lock,
    ):
        # The file gets its name only once it is locked. Without locks, nothing is ever swept.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(Path(name, _LOCK))
        yield Path(name)


@cache
def process_scratch() -> Path:
    """A scratch folder that lasts until this process exits."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(scratch_folder())


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        if folder.lstat().st_uid == os.getuid():
            with (folder / _LOCK).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
