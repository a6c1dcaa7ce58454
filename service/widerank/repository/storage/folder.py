"""A repository in a folder. Writers take a file lock, and change the folder by renaming."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from widerank.errors import RepositoryError
from widerank.repository.manifest import FILE_NAME
from widerank.repository.storage import version_numbers


class FolderStorage:
    """See `Storage` for each method's contract."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def lock(self) -> FileLock:
        return FileLock(self.root / ".lock", is_singleton=True)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            if self.root.is_file():
                self.check_root()
            raise RepositoryError(f"cannot read {self.root / name}: {error}") from error

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        write_whole(self.root / name, change(self.read(name)))

    def check_root(self) -> None:
        if self.root.is_file():
            raise RepositoryError(
                f"{self.root} is a file, not a model repository; to serve an ONNX file, make one "
                "with `widerank import`"
            )
        if not self.root.is_dir():
            raise RepositoryError(
                f"{self.root} is not a folder; name the --out of `widerank train`"
            )

    def versions(self) -> list[int]:
        return version_numbers(path.name for path in self.root.glob("[1-9]*") if path.is_dir())

    def is_taken(self, number: int) -> bool:
        return (self.root / str(number)).exists()

    def folder(self, number: int) -> Path | None:
        folder = self.root / str(number)
        return folder if folder.is_dir() else None

    def fetch(self, number: int) -> None:
        """The files are there already."""

    @contextmanager
    def draft(self) -> Iterator[Path]:
        self.root.mkdir(parents=True, exist_ok=True)
        folder = self._draft_name()
        try:
            with FileLock(_claim(folder)):
                folder.mkdir()
                yield folder
        finally:
            _discard(folder)

    def stage(self, draft: Path, next_number: Callable[[], int]) -> None:
        for path in (*draft.rglob("*"), draft):
            flush(path)

    def add(self, draft: Path, next_number: Callable[[], int]) -> int:
        self.stage(draft, next_number)
        with self.lock():
            number = next_number()
            draft.rename(self.root / str(number))
            flush(self.root)
        return number

    def remove(self, number: int, before: Callable[[], None]) -> bool:
        folder = self.root / str(number)
        with unless_open(folder) as is_free:
            if not is_free:
                return False
            before()
            removed = folder.rename(self._draft_name())
        _discard(removed)
        return True

    def sweep(self, *, recent: bool = False) -> None:
        for folder in filter(Path.is_dir, self.root.glob(".draft-*")):
            with suppress(Timeout, PermissionError), FileLock(_claim(folder), timeout=0):
                _discard(folder)

    def _draft_name(self) -> Path:
        return self.root / f".draft-{uuid.uuid4().hex}"


@contextmanager
def unless_open(folder: Path) -> Iterator[bool]:
    """Gives False if any process has this version open. Otherwise none can open it meanwhile."""
    with ExitStack() as stack:
        is_free = True
        try:
            with suppress(FileNotFoundError):
                # Open for writing, which NFS asks of an exclusive lock.
                manifest = stack.enter_context((folder / FILE_NAME).open("r+b"))
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        yield is_free


def write_whole(path: Path, content: bytes) -> None:
    """For one writer at a time. Readers, and a crash, see the old content or the new."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _claim(draft: Path) -> Path:
    """The file that is locked for as long as a draft's command runs."""
    return draft.with_suffix(".lock")


def _discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    _claim(draft).unlink(missing_ok=True)
