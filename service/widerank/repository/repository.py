"""A folder of numbered versions and a routing file. Every change to it is atomic."""

import fcntl
import os
import shlex
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from widerank.errors import RepositoryError
from widerank.features.spec import Spec
from widerank.paths import local_path
from widerank.repository.manifest import FILE_NAME, read_manifest
from widerank.repository.policy import Policy
from widerank.repository.routing import Routing
from widerank.repository.version import Version

ROUTING_FILE = "routing.json"
POLICIES_FILE = "policies.json"
PRUNED_FILE = "pruned.json"
_HIGHEST_FILE = ".highest"
"""The highest number ever given, once that version has been removed."""

_T = TypeVar("_T")


class DamagedRoutingError(RepositoryError):
    """The routing file can be read, but holds no routing. It may be empty or cut short."""


@dataclass(frozen=True)
class Repository:
    root: Path

    def __post_init__(self) -> None:
        local_path(self.root)

    def versions(self) -> list[int]:
        names = (path.name for path in self.root.glob("[1-9]*") if path.is_dir())
        return sorted(int(name) for name in names if name.isascii() and name.isdecimal())

    def folder(self, number: int) -> Path:
        folder = self.root / str(number)
        if not folder.is_dir():
            have = ", ".join(map(str, self.versions())) or "none"
            raise RepositoryError(f"{self.root} has no version {number}; it has: {have}")
        return folder

    def routing(self) -> Routing:
        if self.root.is_file():
            raise RepositoryError(
                f"{self.root} is a file, not a model repository; to serve an ONNX file, make one "
                "with `widerank import`"
            )
        try:
            return self._read(ROUTING_FILE, Routing, Routing())
        except RepositoryError as error:
            if not isinstance(error.__cause__, ValueError):
                raise
            raise DamagedRoutingError(
                f"{error}; restore it, or choose the live version again with "
                f"`widerank models promote {shlex.quote(str(self.root))} VERSION`"
            ) from error

    def live(self) -> int:
        if live := self.routing().live:
            return live
        if not self.root.is_dir():
            raise RepositoryError(
                f"{self.root} is not a folder; name the --out of `widerank train`"
            )
        if (self.root / FILE_NAME).exists():
            raise RepositoryError(f"{self.root} is one version; name the folder that holds it")
        remedy = (
            "choose one with `widerank models promote`"
            if self.versions()
            else "run `widerank train` first"
        )
        raise RepositoryError(f"{self.root} has no live version; {remedy}")

    def open(self, number: int | None = None) -> Version:
        """A version, by default the live one. No process can remove it while the result lives."""
        folder = self.folder(self.live() if number is None else number)
        with ExitStack() as lease:
            # A shared lock needs no write access, and ends with its process. `Version.open`
            # reports a missing manifest. On a mount without locks, we do without one.
            with suppress(OSError):
                fcntl.flock(lease.enter_context((folder / FILE_NAME).open("rb")), fcntl.LOCK_SH)
            version = Version.open(folder)
            weakref.finalize(version, lease.pop_all().close)
        return version

    def specs(self) -> dict[int, Spec]:
        """Of every readable version, pruned ones included, the newest first."""
        specs = {}
        for number in self.versions():
            with suppress(RepositoryError):
                specs[number] = read_manifest(self.folder(number)).spec
        with suppress(RepositoryError):
            specs = self.pruned_specs() | specs
        return dict(sorted(specs.items(), reverse=True))

    def pruned_specs(self) -> dict[int, Spec]:
        """What removed versions knew. Read it after `versions`, to miss none that is going."""
        return self._read(PRUNED_FILE, dict[int, Spec], {})

    def feature_names(self) -> set[str]:
        """Every name that any version has known, so that no rollback or prune breaks a client."""
        names = {name for spec in self.specs().values() for name in spec.names()}
        return names.union(self.policy_inputs())

    def policies(self) -> dict[int, Policy]:
        """Every policy that was ever added, by number. None is changed or removed."""
        return {policy.number: policy for policy in self._read(POLICIES_FILE, list[Policy], [])}

    def policy(self, number: int) -> Policy:
        policies = self.policies()
        if number not in policies:
            have = ", ".join(map(str, policies)) or "none"
            raise RepositoryError(f"{self.root} has no policy {number}; it has: {have}")
        return policies[number]

    def policies_in(self, routing: Routing) -> list[Policy]:
        return [self.policy(number) for number in routing.policies()]

    def policy_inputs(self) -> tuple[str, ...]:
        """Of every policy, so that no change of policy breaks a client."""
        with suppress(RepositoryError):
            names = (name for policy in self.policies().values() for name in policy.inputs)
            return tuple(dict.fromkeys(names))
        return ()

    def add_policy(self, policy: Policy) -> int:
        """Its number, which is an earlier policy's if that is the same. It is not yet routed to."""
        with self.lock():
            policies = self.policies()
            for number, earlier in policies.items():
                if earlier == replace(policy, number=number):
                    return number
            added = replace(policy, number=max(policies, default=0) + 1)
            content = msgspec.json.encode([*policies.values(), added])
            self._write(POLICIES_FILE, msgspec.json.format(content))
        return added.number

    def lock(self) -> FileLock:
        """Held by whoever changes the repository. Readers need no lock."""
        return FileLock(self.root / ".lock", is_singleton=True)

    def reroute(self, change: Callable[[Routing], Routing], *, repair: bool = False) -> Routing:
        """With `repair`, a damaged routing file counts as none, and a copy of it is kept."""
        with self.lock():
            try:
                routing = change(self.routing())
            except DamagedRoutingError:
                if not repair:
                    raise
                routing = change(Routing())
                shutil.copyfile(self.root / ROUTING_FILE, self.root / f"{ROUTING_FILE}.damaged")
            self._write(ROUTING_FILE, msgspec.json.format(msgspec.json.encode(routing)))
        return routing

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden folder in which to build a version. It is removed unless `add` takes it."""
        self.root.mkdir(parents=True, exist_ok=True)
        self.sweep()
        folder = self._draft_name()
        try:
            with FileLock(_claim(folder)):
                folder.mkdir()
                yield folder
        finally:
            _discard(folder)

    def add(self, draft: Path) -> int:
        """Give a sealed draft the next number. It takes no traffic until it is routed to."""
        for path in (*draft.rglob("*"), draft):
            _flush(path)
        with self.lock():
            number = self._highest() + 1
            draft.rename(self.root / str(number))
            _flush(self.root)
        return number

    def remove(self, number: int) -> str | None:
        """Remove a version for good, or say what keeps it in use."""
        with self.lock(), ExitStack() as lease:
            folder = self.folder(number)
            for role, routed in self.routing().roles().items():
                if routed == number:
                    return f"it is the {role} version"
            try:
                with suppress(FileNotFoundError):
                    # Open for writing, which NFS asks of an exclusive lock.
                    manifest = lease.enter_context((folder / FILE_NAME).open("r+b"))
                    fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return "a running server or command has it open"
            self._keep_names(number)
            # Metrics and logged impressions name versions, so a number is never given twice.
            self._write(_HIGHEST_FILE, b"%d" % self._highest())
            self.reroute(lambda routing: routing.without(number))
            removed = folder.rename(self._draft_name())
        _discard(removed)
        return None

    def sweep(self) -> None:
        """Remove the drafts of commands that were killed."""
        for folder in filter(Path.is_dir, self.root.glob(".draft-*")):
            with suppress(Timeout, PermissionError), FileLock(_claim(folder), timeout=0):
                _discard(folder)

    def _keep_names(self, number: int) -> None:
        """Clients may still send what only this version knew."""
        try:
            spec = read_manifest(self.folder(number)).spec
        except RepositoryError:  # No server accepted its names either.
            return
        features = tuple(replace(feature, edges=()) for feature in spec.features)
        # Nightly versions mostly know the same names, so the file hardly grows.
        kept = {n: old for n, old in self.pruned_specs().items() if not _known(old) <= _known(spec)}
        kept[number] = replace(spec, features=features)
        self._write(PRUNED_FILE, msgspec.json.format(msgspec.json.encode(kept)))

    def _draft_name(self) -> Path:
        return self.root / f".draft-{uuid.uuid4().hex}"

    def _highest(self) -> int:
        path = self.root / _HIGHEST_FILE
        return max([int(path.read_bytes()) if path.exists() else 0, *self.versions()])

    def _read(self, name: str, kind: type[_T], absent: _T) -> _T:
        path = self.root / name
        try:
            if not (content := path.read_bytes()).strip():
                raise ValueError("it is empty")
            return msgspec.json.decode(content, type=kind)
        except FileNotFoundError:
            return absent
        except (OSError, ValueError) as error:
            raise RepositoryError(f"cannot read {path}: {error}") from error

    def _write(self, name: str, content: bytes) -> None:
        draft = self.root / f".{name}.new"
        draft.write_bytes(content + b"\n")
        _flush(draft)
        draft.replace(self.root / name)
        _flush(self.root)


def _known(spec: Spec) -> set[object]:
    """All of a spec that decides whether a request or a stored record is accepted."""
    features = ((feature.name, feature.kind, feature.side) for feature in spec.features)
    return {*spec.names(), *features, (spec.user_id, spec.item_id)}


def _claim(draft: Path) -> Path:
    """The file that is locked for as long as a draft's command runs."""
    return draft.with_suffix(".lock")


def _discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    _claim(draft).unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
