"""The check that every path from a user passes: on the command line, in a config or from Python."""

import os
import re
from pathlib import Path, PosixPath, PurePath
from typing import NoReturn

from widerank.errors import InputError

_SCHEMES = ("s3", "gs", "az")

# One slash is enough, because `Path` has already made `s3:/bucket` of `s3://bucket`.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/+")
_BUCKET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_QUERY = re.compile(r"\?[\w-]+=")


class BucketPath(PosixPath):
    """A URL such as `s3://bucket/logs`. It is joined and split like any path, and prints as a URL.

    It cannot be opened: `widerank.buckets` reads and writes it.
    """

    def __str__(self) -> str:
        return re.sub(r"^(\w+):/+", r"\1://", super().__str__())

    def __fspath__(self) -> NoReturn:
        raise InputError(f"{self} is a URL, and this needs a local path; copy the files first")


def location(given: str | os.PathLike[str]) -> Path:
    """A local path, or a `BucketPath`. Refuses any other URL."""
    text = str(given) if isinstance(given, PurePath) else os.fspath(given)
    if not (url := _URL.match(text)):
        return Path(text)
    # These messages leave out the rest of the URL, which may hold a password or a signature.
    scheme, rest = url[1].lower(), text[url.end() :]
    if scheme not in _SCHEMES:
        raise InputError(
            f"{url[1]}://… is a URL of a kind that is not supported; "
            "give a local path, or an s3://, gs:// or az:// URL"
        )
    if not _BUCKET_NAME.fullmatch(rest.partition("/")[0]) or _QUERY.search(rest):
        raise InputError(
            f"{scheme}://… must be {scheme}://BUCKET/PATH, with no user, port or query; "
            "give credentials and the endpoint in environment variables"
        )
    if isinstance(given, BucketPath):
        return given
    return BucketPath(f"{scheme}:/{os.path.normpath(rest)}")


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise become a local folder with a name such as `s3:`."""
    if isinstance(path := location(given), BucketPath):
        raise InputError(f"{path} is a URL, and only a local path is supported here; give one")
    return path
