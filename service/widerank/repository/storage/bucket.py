"""A repository in a bucket.

A bucket cannot rename a folder, so a version exists exactly when its manifest does. The manifest is
written last and deleted first. Every other change is a conditional write, made under a lease.

While a version is uploaded or removed, its folder has a marker. A numbered folder with neither a
manifest nor a marker may be someone's data, and is never written to or deleted.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from weakref import WeakValueDictionary

from widerank.buckets import Bucket, Revision, in_parallel
from widerank.errors import BucketError
from widerank.repository.manifest import FILE_NAME
from widerank.repository.storage import version_numbers
from widerank.repository.storage.copies import Copies
from widerank.repository.storage.lease import Lease
from widerank.scratch import process_scratch
from widerank.snapshot import Stamp, stamp

_ABANDONED = timedelta(days=1)
_MARKER = ".unfinished"

# Two repositories on one URL share a lease, so that a thread cannot wait for itself.
_leases: WeakValueDictionary[Path, Lease] = WeakValueDictionary()


@dataclass
class _Upload:
    number: int
    sent: dict[Path, Stamp] = field(default_factory=dict)


class BucketStorage:
    """See `Storage` for each method's contract. Versions are opened from temporary copies."""

    def __init__(self, root: Path) -> None:
        self._bucket = Bucket(root)
        self._lease = _leases.setdefault(root, Lease(self._bucket))
        self._copies = Copies(self._bucket, process_scratch())
        self._uploads: dict[Path, _Upload] = {}

    def lock(self) -> Lease:
        return self._lease

    def read(self, name: str) -> bytes | None:
        found = self._bucket.read(name)
        return found.content if found else None

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        old = self._bucket.read(name)
        self._swap(name, old, change(old.content if old else None))

    def check_root(self) -> None:
        """Any prefix may be a repository."""

    def versions(self) -> list[int]:
        return self._copies.stored_versions()

    def is_taken(self, number: int) -> bool:
        return bool(self._bucket.objects(str(number)))

    def folder(self, number: int) -> Path | None:
        return self._copies.copy_manifest(number)

    def fetch(self, number: int) -> None:
        self._copies.fetch(number)
        self._copies.trim(keep=[number])

    def draft(self) -> AbstractContextManager[Path]:
        return self._copies.local.draft()

    def stage(self, draft: Path, next_number: Callable[[], int]) -> None:
        if draft not in self._uploads:
            self._uploads[draft] = _Upload(next_number())
        upload = self._uploads[draft]
        files = (path for path in draft.rglob("*") if path.is_file() and path != draft / FILE_NAME)
        self._mark(upload.number)
        stored = set(self._files(upload.number))

        def send(path: Path) -> None:
            name, written = f"{upload.number}/{path.relative_to(draft).as_posix()}", stamp(path)
            if name not in stored or upload.sent.get(path) != written:
                self._bucket.upload(name, path)
                upload.sent[path] = written

        in_parallel(send, files)
        # A draft may have lost files since it was first staged.
        self._bucket.delete(x for x in stored if not (draft / x.partition("/")[2]).exists())

    def add(self, draft: Path, next_number: Callable[[], int]) -> int:
        self.stage(draft, next_number)
        with self.lock():
            self.stage(draft, next_number)  # A sweep may have deleted files meanwhile.
            number = self._uploads.pop(draft).number
            self._swap(f"{number}/{FILE_NAME}", None, (draft / FILE_NAME).read_bytes())
            with suppress(BucketError):  # Beside a manifest, the marker means nothing.
                self._bucket.delete([f"{number}/{_MARKER}"])
        self._copies.adopt(draft, number)
        return number

    def remove(self, number: int, before: Callable[[], None]) -> bool:
        """Whoever has the version open has a copy of it, and loses nothing."""
        before()
        self._lease.renew()
        self._mark(number)
        self._bucket.delete([f"{number}/{FILE_NAME}"])
        self._delete(number)
        return True

    def sweep(self, *, recent: bool = False) -> None:
        for number in set(version_numbers(self._bucket.folders())).difference(self.versions()):
            left = self._bucket.objects(str(number))
            is_ours = any(listed.name == f"{number}/{_MARKER}" for listed in left)
            is_old = all(datetime.now(UTC) - listed.modified > _ABANDONED for listed in left)
            if is_ours and (recent or is_old):
                if recent:
                    self._lease.renew()
                self._delete(number)

    def _mark(self, number: int) -> None:
        if self._bucket.size(name := f"{number}/{_MARKER}") is None:
            self._bucket.swap(name, None, b"widerank is adding or removing this version.\n")

    def _files(self, number: int) -> list[str]:
        """All of a folder's objects but the marker."""
        names = (listed.name for listed in self._bucket.objects(str(number)))
        return [name for name in names if name != f"{number}/{_MARKER}"]

    def _delete(self, number: int) -> None:
        """The marker goes last, so that a sweep can finish this if it is cut short."""
        self._bucket.delete(self._files(number))
        self._bucket.delete([f"{number}/{_MARKER}"])

    def _swap(self, name: str, old: Revision | None, content: bytes) -> None:
        self._lease.renew()
        if not self._bucket.swap(name, old, content):
            raise BucketError(
                f"{self._bucket.root / name} was changed meanwhile by someone else; "
                "run the command again"
            )
