"""Writing a file whole or not at all, on disk or in a bucket, and never over an input."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from widerank.buckets import Bucket
from widerank.errors import InputError
from widerank.paths import BucketPath, location
from widerank.scratch import scratch_folder
from widerank_export.formats.listing import identity_of
from widerank_export.formats.permissions import limit_readers


def refuse_overwriting(out: Path, inputs: Iterable[Path]) -> None:
    out = location(out)
    may_exist = isinstance(out, BucketPath) or out.exists()
    if may_exist and identity_of(out) in map(identity_of, inputs):
        raise InputError(f"{out} is an input, and would be overwritten; choose another --out")


@contextmanager
def uploading(path: Path) -> Iterator[Path]:
    """A local path to write in place of a URL. If nothing goes wrong, it is uploaded, after any
    files that were written beside it."""
    if len(path.parts) < 3:
        raise InputError(f"{path} is a bucket; name a file to write")
    bucket = Bucket(path.parent)
    with scratch_folder() as scratch:
        (folder := scratch / "files").mkdir()
        yield folder / path.name
        for file in sorted(folder.iterdir(), key=lambda file: file.name == path.name):
            bucket.upload(file.name, file)


@contextmanager
def draft_of(path: Path, inputs: Collection[Path] = ()) -> Iterator[Path]:
    """A path in a scratch folder beside `path`, whose place it takes if nothing goes wrong.

    It is then no more readable than the `inputs` that it was made from.
    """
    if isinstance(path := location(path), BucketPath):
        with uploading(path) as draft:
            yield draft
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as folder:
        yield folder / "draft"
        limit_readers(folder / "draft", inputs)
        (folder / "draft").replace(path)
