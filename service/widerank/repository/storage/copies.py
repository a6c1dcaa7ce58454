"""Verified local copies of a bucket's versions. Several processes may share them."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout
from xxhash import xxh3_64_hexdigest

from widerank.buckets import Bucket, in_parallel
from widerank.errors import RepositoryError, quoted
from widerank.repository.manifest import FILE_NAME, matches, read_manifest
from widerank.repository.storage import version_numbers
from widerank.repository.storage.folder import FolderStorage, unless_open, write_whole

Cache = Callable[[str, str, Path, Callable[[], None]], None]
"""Given a file's name and checksum, it fills the path with bytes that have that checksum: from a
cache, or else by calling the last argument, which downloads them."""


def folder_for(url: Path, parent: Path) -> Path:
    """A folder under `parent` that belongs to this URL alone."""
    return parent / f"{url.name[:100]}-{xxh3_64_hexdigest(str(url).encode())}"


class Copies:
    """A version's folder holds its manifest, and its other files once they have been fetched."""

    def __init__(self, bucket: Bucket, parent: Path) -> None:
        self._bucket = bucket
        self.local = FolderStorage(folder_for(bucket.root, parent))
        self.local.root.mkdir(0o700, parents=True, exist_ok=True)  # Versions hold users' data.

    def stored_versions(self) -> list[int]:
        """Those that the bucket has. This asks it about each."""
        whole: list[int] = []

        def look(number: int) -> None:
            if self._bucket.size(f"{number}/{FILE_NAME}") is not None:
                whole.append(number)

        in_parallel(look, version_numbers(self._bucket.folders()))
        return sorted(whole)

    def copy_manifest(self, number: int) -> Path | None:
        """The version's local folder, or None if the bucket has no such version."""
        folder = self.local.root / str(number)
        if not (found := self._bucket.read(f"{number}/{FILE_NAME}")):
            return None
        with self.local.lock():
            if self.local.read(f"{number}/{FILE_NAME}") != found.content:
                # Any files are another model's, from before the repository was made afresh.
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                write_whole(folder / FILE_NAME, found.content)
        return folder

    def adopt(self, draft: Path, number: int) -> None:
        """Keep what has just been uploaded, so that it need not be downloaded."""
        with self.local.lock(), suppress(OSError):
            draft.rename(self.local.root / str(number))

    def fetch(self, number: int, cache: Cache | None = None) -> None:
        """Get each file that is absent or damaged. If none is, the bucket is not asked."""
        folder = self.local.root / str(number)
        checksums = read_manifest(folder).checksums
        for name in checksums:
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise RepositoryError(
                    f"the manifest of {self._bucket.root / str(number)} names {quoted(name)}, "
                    "which is outside the version; copy the version again"
                )
        wanted = [name for name, sha in checksums.items() if not matches(folder / name, sha)]
        if not wanted:
            return
        with self._fetching():
            in_parallel(lambda name: self._get(number, name, checksums[name], cache), wanted)

    def trim(self, keep: Collection[int]) -> None:
        """Of every other version that no process has open, keep only the manifest."""
        with suppress(Timeout), self._fetching().acquire(timeout=0):
            for number in set(self.local.versions()).difference(keep):
                folder = self.local.root / str(number)
                if not (others := [path for path in folder.glob("*") if path.name != FILE_NAME]):
                    continue
                with unless_open(folder) as is_free:
                    for path in others if is_free else ():
                        if path.is_dir():
                            shutil.rmtree(path)
                        else:
                            path.unlink()

    def _fetching(self) -> FileLock:
        return FileLock(self.local.root / ".fetching")

    def _get(self, number: int, name: str, checksum: str, cache: Cache | None) -> None:
        path, key = self.local.root / str(number) / name, f"{number}/{name}"
        if matches(path, checksum):  # Another process got it while this one waited for the lock.
            return
        part = path.with_name(f".{path.name}.part")
        path.parent.mkdir(parents=True, exist_ok=True)
        part.unlink(missing_ok=True)

        def download() -> None:
            url = self._bucket.root / key
            try:
                self._bucket.download(key, part)
            except FileNotFoundError:
                raise RepositoryError(f"{url} is missing; copy the version again") from None
            if not matches(part, checksum):
                raise RepositoryError(f"{url} does not match its checksum; copy the version again")

        try:
            if cache:
                cache(name, checksum, part, download)
            else:
                download()
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)
