"""The repository that a run adds its version to."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from widerank.errors import InputError
from widerank.paths import BucketPath
from widerank.repository.repository import Repository
from widerank_export.formats.permissions import limit_readers


def writable_repository(out: str | os.PathLike[str]) -> Repository:
    """Refuses, before the work and not after it, a place where no version could be added."""
    repository = Repository(out)
    if isinstance(root := repository.root, BucketPath):
        with repository.lock():  # Taking it is a write.
            repository.routing()
        return repository
    nearest = next(path for path in (root, *root.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; give a folder as --out")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {nearest}; give another folder as --out")
    repository.routing()
    return repository


def checkpoint_folder(repository: Repository) -> Path:
    """Where an interrupted run finds its checkpoint again. For a bucket, that is under TMPDIR."""
    if not isinstance(repository.root, BucketPath):
        return repository.root
    folder = Path(tempfile.gettempdir(), f"widerank-checkpoints-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} is another user's; remove it, or set TMPDIR")
    return folder


@contextmanager
def no_empty_folders(root: Path) -> Iterator[None]:
    """If the run fails, removes the folders that it made, unless they hold a checkpoint."""
    folders = () if isinstance(root, BucketPath) else (root.absolute(), *root.absolute().parents)
    absent = [folder for folder in folders if not folder.exists()]
    try:
        yield
    except Exception:
        with suppress(OSError):
            for folder in absent:
                folder.rmdir()
        raise


def create_private(repository: Repository, inputs: Sequence[Path], console: Console) -> None:
    """Versions hold users' ids and features, so a new repository is as private as its inputs.

    One that is in use keeps its mode, which its owner may have set for a server.
    """
    if isinstance(root := repository.root, BucketPath):  # The bucket's own policy decides.
        return
    root.mkdir(parents=True, exist_ok=True)
    if any(path.name != "lost+found" for path in root.iterdir()):
        return
    try:
        if limit_readers(root, inputs):
            note = f"{root} is as private as the log; a server run by another user needs access."
            console.print(note, markup=False, soft_wrap=True)
    except PermissionError:
        note = f"{root} is another user's folder, so it could not be made as private as the log."
        console.print(note, markup=False, soft_wrap=True)
