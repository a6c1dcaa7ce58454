"""Numbered versions and a routing file, in a folder or a bucket. Every change is atomic."""

import fcntl
import os
import shlex
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from widerank.errors import RepositoryError
from widerank.features.forgotten import FORGOTTEN_FILE, Forgotten
from widerank.features.spec import Spec
from widerank.paths import BucketPath, location
from widerank.repository.manifest import FILE_NAME, Manifest, read_manifest
from widerank.repository.policy import Policy
from widerank.repository.routing import Routing
from widerank.repository.storage import POLICIES_FILE, PRUNED_FILE, ROUTING_FILE, Storage
from widerank.repository.storage.bucket import BucketStorage
from widerank.repository.storage.folder import FolderStorage
from widerank.repository.version import Version

_HIGHEST_FILE = ".highest"
"""The highest number ever given. Metrics and logs name versions, so none is given twice."""

_T = TypeVar("_T")


class DamagedRoutingError(RepositoryError):
    """The routing file can be read, but holds no routing. It may be empty or cut short."""


class Repository:
    """On a bucket, any method may also raise `BucketError`."""

    def __init__(self, root: str | os.PathLike[str], storage: Storage | None = None) -> None:
        """`root` is a folder or a URL. A server passes its mirror of a bucket as `storage`."""
        self.root = location(root)
        kind = BucketStorage if isinstance(self.root, BucketPath) else FolderStorage
        self._storage: Storage = storage or kind(self.root)

    def __repr__(self) -> str:
        return f"Repository({str(self.root)!r})"

    def versions(self) -> list[int]:
        return self._storage.versions()

    def folder(self, number: int) -> Path:
        """A local folder. Of a version in a bucket it has only the manifest, except while the
        result of `open` lives."""
        if folder := self._storage.folder(number):
            return folder
        have = ", ".join(map(str, self.versions())) or "none"
        raise RepositoryError(f"{self.root} has no version {number}; it has: {have}")

    def manifest(self, number: int) -> Manifest:
        return read_manifest(self.folder(number))

    def routing(self) -> Routing:
        return self._routing_in(self._storage.read(ROUTING_FILE))

    def live(self) -> int:
        if live := self.routing().live:
            return live
        self._storage.check_root()
        if self._storage.read(FILE_NAME) is not None:
            raise RepositoryError(f"{self.root} is one version; name the folder that holds it")
        remedy = (
            "choose one with `widerank models promote`"
            if self.versions()
            else "run `widerank train` first"
        )
        raise RepositoryError(f"{self.root} has no live version; {remedy}")

    def open(self, number: int | None = None) -> Version:
        """A version, by default the live one. Its `folder` stays whole while the result lives."""
        number = self.live() if number is None else number
        folder = self.folder(number)
        with ExitStack() as lease:
            # A shared lock needs no write access, and ends with its process. `Version.open`
            # reports a missing manifest. On a mount without locks, we do without one.
            with suppress(OSError):
                fcntl.flock(lease.enter_context((folder / FILE_NAME).open("rb")), fcntl.LOCK_SH)
            self._storage.fetch(number)
            version = Version.open(folder)
            weakref.finalize(version, lease.pop_all().close)
        return version

    def manifests(self, read: Callable[[int], Manifest] | None = None) -> dict[int, Manifest]:
        """Of every readable version. `read` takes the place of `manifest`, to add a cache."""
        manifests = {}
        for number in self.versions():
            with suppress(RepositoryError):
                manifests[number] = (read or self.manifest)(number)
        return manifests

    def specs(self, manifests: Mapping[int, Manifest] | None = None) -> dict[int, Spec]:
        """Of every readable version, pruned ones included, the newest first.

        `manifests` is what the method of that name has just returned.
        """
        manifests = self.manifests() if manifests is None else manifests
        specs = {number: manifest.spec for number, manifest in manifests.items()}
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

        def with_added(content: bytes | None) -> bytes:
            policies = self._decoded(POLICIES_FILE, content, list[Policy], [])
            if any(earlier == replace(policy, number=earlier.number) for earlier in policies):
                return _encoded(policies)
            highest = max((earlier.number for earlier in policies), default=0)
            return _encoded([*policies, replace(policy, number=highest + 1)])

        with self.lock():
            self._storage.update(POLICIES_FILE, with_added)
            stored = self.policies().items()
            return next(n for n, found in stored if found == replace(policy, number=n))

    def forgotten(self) -> Forgotten:
        return Forgotten.decode(self._storage.read(FORGOTTEN_FILE), self.root / FORGOTTEN_FILE)

    def record_forgotten(self, users: Forgotten) -> None:
        """Add to the record. No version that is added from now on holds these users."""

        def with_added(content: bytes | None) -> bytes:
            return (Forgotten.decode(content, self.root / FORGOTTEN_FILE) | users).encode() + b"\n"

        with self.lock():
            self._storage.update(FORGOTTEN_FILE, with_added)

    def lock(self) -> AbstractContextManager[object]:
        """Held by whoever changes the repository. Readers need no lock."""
        return self._storage.lock()

    def reroute(self, change: Callable[[Routing], Routing], *, repair: bool = False) -> Routing:
        """With `repair`, a damaged routing file counts as none, and a copy of it is kept."""
        routing = Routing()

        def changed(content: bytes | None) -> bytes:
            nonlocal routing
            try:
                routing = change(self._routing_in(content))
            except DamagedRoutingError:
                if not repair:
                    raise
                routing = change(Routing())
                self._storage.update(f"{ROUTING_FILE}.damaged", lambda _: content or b"")
            return _encoded(routing)

        with self.lock():
            self._storage.update(ROUTING_FILE, changed)
        return routing

    def draft(self) -> AbstractContextManager[Path]:
        """A local folder in which to build a version. It is removed unless `add` takes it."""
        self.sweep()
        return self._storage.draft()

    def reserve_number(self) -> int:
        """The next number, for a draft that must know its own. No other draft will get it."""
        with self.lock():
            while self._storage.is_taken(number := self._raise_highest(by=1)):
                pass
            return number

    def stage(self, draft: Path, number: int | None = None) -> None:
        """Optional: upload or flush a draft's files now, so that `add` is quick under the lock."""
        self._storage.stage(draft, lambda: number or self.reserve_number())

    def add(self, draft: Path, number: int | None = None) -> int:
        """Give a sealed draft its reserved number, or else the next. It takes no traffic until
        it is routed to."""
        return self._storage.add(draft, lambda: number or self.reserve_number())

    def remove(self, number: int) -> str | None:
        """Remove a version for good, or say what keeps it in use."""

        def unlist() -> None:
            self._keep_names(number)
            self._raise_highest(by=0)
            self.reroute(lambda routing: routing.without(number))

        with self.lock():
            self.folder(number)
            for role, routed in self.routing().roles().items():
                if routed == number:
                    return f"it is the {role} version"
            if not self._storage.remove(number, unlist):
                return "a running server or command has it open"
        return None

    def sweep(self) -> None:
        """Remove the drafts of commands that were killed, and their uploads after a day."""
        self._storage.sweep()

    def sweep_all(self) -> None:
        """The same, at any age. A command that is still uploading sends its files again."""
        with self.lock():
            self._storage.sweep(recent=True)

    def newest(self) -> int:
        """The version that was trained last. A copy counts as being as old as its original."""

        def order(number: int) -> tuple[int, int]:
            with suppress(RepositoryError):
                return self.manifest(number).copy_of or number, number
            return number, number

        return max(self.versions(), key=order)

    def _keep_names(self, number: int) -> None:
        """Clients may still send what only this version knew."""
        try:
            spec = self.manifest(number).spec
        except RepositoryError:  # No server accepted its names either.
            return
        features = tuple(replace(feature, edges=()) for feature in spec.features)

        def with_added(content: bytes | None) -> bytes:
            specs = self._decoded(PRUNED_FILE, content, dict[int, Spec], {})
            # Nightly versions mostly know the same names, so the file hardly grows.
            kept = {n: old for n, old in specs.items() if not _known(old) <= _known(spec)}
            return _encoded(kept | {number: replace(spec, features=features)})

        self._storage.update(PRUNED_FILE, with_added)

    def _raise_highest(self, by: int) -> int:
        highest = 0

        def raised(content: bytes | None) -> bytes:
            nonlocal highest
            highest = max([self._decoded(_HIGHEST_FILE, content, int, 0), *self.versions()]) + by
            return _encoded(highest)

        self._storage.update(_HIGHEST_FILE, raised)
        return highest

    def _routing_in(self, content: bytes | None) -> Routing:
        try:
            return self._decoded(ROUTING_FILE, content, Routing, Routing())
        except RepositoryError as error:
            raise DamagedRoutingError(
                f"{error}; restore it, or choose the live version again with "
                f"`widerank models promote {shlex.quote(str(self.root))} VERSION`"
            ) from error

    def _read(self, name: str, kind: type[_T], absent: _T) -> _T:
        return self._decoded(name, self._storage.read(name), kind, absent)

    def _decoded(self, name: str, content: bytes | None, kind: type[_T], absent: _T) -> _T:
        if content is None:
            return absent
        try:
            if not content.strip():
                raise ValueError("it is empty")
            return msgspec.json.decode(content, type=kind)
        except ValueError as error:
            raise RepositoryError(f"cannot read {self.root / name}: {error}") from error


def _encoded(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _known(spec: Spec) -> set[object]:
    """All of a spec that decides whether a request or a stored record is accepted."""
    features = ((feature.name, feature.kind, feature.side) for feature in spec.features)
    return {*spec.names(), *features, (spec.user_id, spec.item_id)}
