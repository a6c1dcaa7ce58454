"""A repository in a bucket.

A bucket cannot rename a folder, so a version exists exactly when its manifest does. The manifest is
written last and deleted first. Every other change is a conditional write, made under a lease.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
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
        stored = {listed.name for listed in self._bucket.objects(str(upload.number))}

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
        number = self._uploads.pop(draft).number
        with self.lock():
            self._swap(f"{number}/{FILE_NAME}", None, (draft / FILE_NAME).read_bytes())
        self._copies.adopt(draft, number)
        return number

    def remove(self, number: int, before: Callable[[], None]) -> bool:
        """Whoever has the version open has a copy of it, and loses nothing."""
        before()
        self._lease.renew()
        self._bucket.delete([f"{number}/{FILE_NAME}"])
        self._bucket.delete(listed.name for listed in self._bucket.objects(str(number)))
        return True

    def sweep(self) -> None:
        for number in set(version_numbers(self._bucket.folders())).difference(self.versions()):
            left = self._bucket.objects(str(number))
            if all(datetime.now(UTC) - listed.modified > _ABANDONED for listed in left):
                self._bucket.delete(listed.name for listed in left)

    def _swap(self, name: str, old: Revision | None, content: bytes) -> None:
        self._lease.renew()
        if not self._bucket.swap(name, old, content):
            raise BucketError(
                f"{self._bucket.root / name} was changed meanwhile by someone else; "
                "run the command again"
            )
