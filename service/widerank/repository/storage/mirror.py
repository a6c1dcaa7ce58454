"""A server's view of a bucket: a local repository that is kept in step with it.

A server reads only its mirror, so an outage of the bucket stops nothing but new rollouts. All the
workers share one mirror, and whichever of them finds it out of date brings it up to date.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from widerank.buckets import Bucket
from widerank.errors import BucketError, RepositoryError
from widerank.features.forgotten import FORGOTTEN_FILE
from widerank.repository.manifest import matches, read_manifest
from widerank.repository.routing import Routing
from widerank.repository.storage import POLICIES_FILE, PRUNED_FILE, ROUTING_FILE, version_numbers
from widerank.repository.storage.copies import Cache, Copies
from widerank.repository.storage.folder import FolderStorage, write_whole

_STATE_FILE = ".state"
_ROUTING_SECONDS = 1.0
_LISTING_SECONDS = 5.0  # A listing costs over ten times as much as a read.
_PRUNING_SECONDS = 60.0  # That takes a call for each version.
_PATIENCE = 5.0  # A worker that is stopping waits for the call in progress.


class _State(msgspec.Struct):
    """When the bucket was last read, listed, and searched for pruned versions."""

    read: float = 0.0
    listed: float = 0.0
    pruned: float = 0.0
    problem: str | None = None
    """Why the last attempt failed, if it did."""


class Mirror(FolderStorage):
    def __init__(self, url: Path, parent: Path, cache: Cache | None = None) -> None:
        self._bucket = Bucket(url, _PATIENCE)
        self._copies = Copies(self._bucket, parent)
        self._cache = cache
        super().__init__(self._copies.local.root)

    def fetch(self, number: int) -> None:
        """A file that another version has here too is linked, and not downloaded again."""
        twins = {}
        for other in filter(self._has_files, set(self.versions()) - {number}):
            with suppress(RepositoryError):
                for name, checksum in read_manifest(self.root / str(other)).checksums.items():
                    twins[checksum] = self.root / str(other) / name

        def fill(name: str, checksum: str, path: Path, download: Callable[[], None]) -> None:
            if checksum in twins and matches(twins[checksum], checksum):
                with suppress(OSError):  # Not every file system has hard links.
                    return path.hardlink_to(twins[checksum])
            return self._cache(name, checksum, path, download) if self._cache else download()

        self._copies.fetch(number, fill)

    def refresh(self, *, now: bool = False) -> str | None:
        """Call it often. Returns why the mirror may be out of date, if it may be."""
        if now or _is_older(self._state().read, _ROUTING_SECONDS):
            with suppress(Timeout), FileLock(self.root / ".syncing", timeout=-1 if now else 0):
                state = _State() if now else self._state()
                if _is_older(state.read, _ROUTING_SECONDS):
                    try:
                        state = self._sync(state)
                    except (BucketError, RepositoryError) as error:
                        state = _State(time.time(), problem=str(error))
                    # Not `write_whole`: this changes every second, and need not survive a crash.
                    draft = self.root / f"{_STATE_FILE}.new"
                    draft.write_bytes(msgspec.json.encode(state))
                    draft.replace(self.root / _STATE_FILE)
        return self._state().problem

    def _has_files(self, number: int | None) -> bool:
        return (self.root / str(number) / "graphs").is_dir()

    def _state(self) -> _State:
        with suppress(ValueError):
            return msgspec.json.decode(self.read(_STATE_FILE) or b"", type=_State)
        return _State()

    def _sync(self, state: _State) -> _State:
        """The routing is read first and written last, so that all it names is there before it."""
        content, routing = self._read_routing()
        if content == self.read(ROUTING_FILE) and not _is_older(state.listed, _LISTING_SECONDS):
            return _State(time.time(), state.listed, state.pruned)
        needed = {*routing.roles().values(), *routing.history[-1:]}
        stored, copied = set(version_numbers(self._bucket.folders())), set(self.versions())
        for number in (stored - copied) | (stored & needed):
            self._copies.copy_manifest(number)
        for name in (POLICIES_FILE, PRUNED_FILE, FORGOTTEN_FILE):
            found = self._bucket.read(name)
            self._store(name, found.content if found else None)
        self._store(ROUTING_FILE, content)
        if _is_older(pruned := state.pruned, _PRUNING_SECONDS):
            for number in copied.difference(needed, self._copies.stored_versions()):
                self.remove(number, lambda: None)
            self.sweep()
            pruned = time.time()
        # Until the live version is here, a restart needs one that was live before.
        has_live = self._has_files(routing.live)
        self._copies.trim(keep=needed if has_live else needed.union(routing.history))
        return _State(time.time(), time.time(), pruned)

    def _read_routing(self) -> tuple[bytes, Routing]:
        """Raises for one that names no live version, so that the mirror keeps the last that did."""
        url = self._bucket.root / ROUTING_FILE
        found = self._bucket.read(ROUTING_FILE)
        try:
            routing = msgspec.json.decode(found.content, type=Routing) if found else Routing()
        except ValueError as error:
            raise RepositoryError(
                f"cannot read {url}: {error}; restore it, or choose the live version again with "
                "`widerank models promote`"
            ) from None
        if not (found and routing.live):
            raise RepositoryError(
                f"{self._bucket.root} has no live version; run `widerank train` first, or choose "
                "one with `widerank models promote`"
            )
        return found.content, routing

    def _store(self, name: str, content: bytes | None) -> None:
        if content is None:
            (self.root / name).unlink(missing_ok=True)
        elif content != self.read(name):
            write_whole(self.root / name, content)


def _is_older(moment: float, seconds: float) -> bool:
    """Also true if the clock has been set back."""
    return not 0 <= time.time() - moment < seconds
