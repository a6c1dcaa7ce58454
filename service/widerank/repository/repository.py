"""A folder of numbered versions and a routing file. Every change to it is atomic."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from widerank.errors import RepositoryError
from widerank.repository.manifest import read_manifest
from widerank.repository.routing import Routing
from widerank.repository.version import Version

ROUTING_FILE = "routing.json"


@dataclass(frozen=True)
class Repository:
    root: Path

    def versions(self) -> list[int]:
        names = (path.name for path in self.root.glob("[1-9]*") if path.is_dir())
        return sorted(int(name) for name in names if name.isdecimal())

    def folder(self, number: int) -> Path:
        folder = self.root / str(number)
        if not folder.is_dir():
            have = ", ".join(map(str, self.versions())) or "none"
            raise RepositoryError(f"{self.root} has no version {number}; it has: {have}")
        return folder

    def routing(self) -> Routing:
        path = self.root / ROUTING_FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=Routing)
        except FileNotFoundError:
            return Routing()
        except (OSError, ValueError) as error:
            raise RepositoryError(f"cannot read {path}: {error}") from error

    def live(self) -> int:
        live = self.routing().live
        if live is None:
            remedy = "widerank models promote" if self.versions() else "widerank train"
            raise RepositoryError(f"{self.root} has no live version; run `{remedy}` first")
        return live

    def open(self, number: int | None = None) -> Version:
        """A version, by default the live one."""
        return Version.open(self.folder(self.live() if number is None else number))

    def feature_names(self) -> set[str]:
        """Every name that any readable version knows, so that a rollback breaks no client."""
        names: set[str] = set()
        for number in self.versions():
            with suppress(RepositoryError):
                names |= read_manifest(self.folder(number)).spec.names()
        return names

    def lock(self) -> FileLock:
        """Held by whoever changes the repository. Readers need no lock."""
        return FileLock(self.root / ".lock", is_singleton=True)

    def reroute(self, change: Callable[[Routing], Routing]) -> Routing:
        with self.lock():
            routing = change(self.routing())
            draft = self.root / f".{ROUTING_FILE}"
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(routing)) + b"\n")
            _flush(draft)
            draft.replace(self.root / ROUTING_FILE)
            _flush(self.root)
        return routing

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden folder in which to build a version. It is removed unless `add` takes it."""
        folder = self.root / f".draft-{uuid.uuid4().hex}"
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def add(self, draft: Path) -> int:
        """Give a sealed draft the next number. It takes no traffic until it is routed to."""
        for path in draft.rglob("*"):
            _flush(path)
        with self.lock():
            number = max(self.versions(), default=0) + 1
            draft.rename(self.root / str(number))
            _flush(self.root)
        return number


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
