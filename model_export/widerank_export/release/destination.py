"""The repository that a run adds its version to."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console

from widerank.errors import InputError
from widerank.paths import local_path
from widerank.repository.repository import Repository
from widerank_export.formats.output import limit_readers


def writable_repository(out: str | os.PathLike[str]) -> Repository:
    """Refuses, before the work and not after it, a place where no version could be added."""
    root = local_path(out)
    nearest = next(path for path in (root, *root.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; give a folder as --out")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {nearest}; give another folder as --out")
    repository = Repository(root)
    repository.routing()
    return repository


@contextmanager
def no_empty_folders(root: Path) -> Iterator[None]:
    """If the run fails, removes the folders that it made, unless they hold a checkpoint."""
    root = root.absolute()
    absent = [folder for folder in (root, *root.parents) if not folder.exists()]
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
    root = repository.root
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
