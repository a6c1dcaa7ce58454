"""Input files that are in a bucket. Each is downloaded once, when it is first read."""

import tempfile
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from widerank.buckets import Bucket, in_parallel
from widerank.errors import InputError
from widerank.paths import BucketPath, location
from widerank.scratch import process_scratch


class ObjectFile(BucketPath):
    """An object that a listing has found. Its local copy lasts as long as this path does."""

    size: int
    _bucket: Bucket
    _name: str
    _copy: Path | None = None

    @classmethod
    def of(cls, bucket: Bucket, name: str, size: int) -> Self:
        file = cls(bucket.root / name)
        file._bucket, file._name, file.size = bucket, name, size
        return file

    def downloaded(self) -> Path:
        if self._copy is None:
            copy = process_scratch() / uuid.uuid4().hex
            weakref.finalize(self, copy.unlink, missing_ok=True)
            self._bucket.download(self._name, copy)
            self._copy = copy
        return self._copy


def on_disk(file: Path) -> Path:
    """The local file from which to read one that `files_of` gave."""
    return file.downloaded() if isinstance(file, ObjectFile) else file


def size_of(file: Path) -> int:
    return file.size if isinstance(file, ObjectFile) else file.stat().st_size


def download_all(files: Iterable[Path]) -> None:
    """Several at a time, which is faster than leaving each until it is read."""
    if remote := [file for file in files if isinstance(file, ObjectFile)]:
        process_scratch()  # Made here, so that the threads do not each make one.
        in_parallel(ObjectFile.downloaded, remote)


def local_folder(given: Path) -> Path:
    """The folder itself, or a copy of a bucket's that lasts until this process exits."""
    if not isinstance(folder := location(given), BucketPath):
        return folder
    bucket = Bucket(folder)
    if not (objects := bucket.objects()):
        raise InputError(f"{folder} has no files to read; check the path")
    copy = Path(tempfile.mkdtemp(dir=process_scratch()), folder.name)

    def download(name: str) -> None:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        bucket.download(name, copy / name)

    in_parallel(download, (listed.name for listed in objects))
    return copy
