"""The files that a path stands for: itself, those under a folder, or those that a glob matches."""

import glob
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from widerank.buckets import Bucket
from widerank.errors import InputError
from widerank.paths import BucketPath, location
from widerank_export.formats.downloads import ObjectFile
from widerank_export.formats.reading import compression_of

_MARKER = re.compile(r"[._~].*|.*\.crc|.*\$folder\$|.*manifest|success|readme.*", re.IGNORECASE)
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATE_PARTS = ("year", "month", "day")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def files_of(path: Path) -> list[Path]:
    """In the order of their names, with `part-2` before `part-10`."""
    path = location(path)
    files = _in_bucket(path) if isinstance(path, BucketPath) else _on_disk(path)
    if not files:
        raise InputError(f"{path} has no files to read; check the path")
    for file in files:
        if compression_of(file.name) and file.with_suffix("") in files:
            raise InputError(
                f"{file} is beside {file.stem}, so the same rows may count twice; "
                "move one away, or name the files to read"
            )
    return sorted(files, key=_natural_order)


def root_of(path: Path) -> Path:
    """The path itself if it exists, and of a glob, the folder in which it starts."""
    folders = (path, *path.parents)
    if isinstance(path, BucketPath):
        return next(folder for folder in folders if not _is_glob(str(folder)))
    return next(folder for folder in folders if folder.exists())


def identity_of(file: Path) -> object:
    """The same for every path that leads to one file, which must exist unless it is a URL."""
    if isinstance(file, BucketPath):
        return str(file)
    status = file.stat()
    return status.st_dev, status.st_ino


def is_marker(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that jobs write beside their data."""
    return bool(_MARKER.fullmatch(name)) and (name.startswith(".") or "=" not in name)


def partitions_of(path: Path) -> dict[str, str | None]:
    """The columns in the names of a file's folders, such as `dt=2026-01-31`.

    `year=2026/month=1/day=31` gives that same one column.
    """
    pairs = filter(None, map(_PARTITION.fullmatch, path.parts[:-1]))
    columns = {
        unquote(pair[1]): None if pair[2] == _NULL_PARTITION else unquote(pair[2]) for pair in pairs
    }
    keys = {key.lower(): key for key in columns}
    if keys.keys() >= set(_DATE_PARTS):
        parts = [columns.pop(keys[name]) or "" for name in _DATE_PARTS]
        date = "-".join(part.zfill(2) for part in parts) if all(parts) else None
        columns.setdefault(keys.get("dt", "dt"), date)
    return columns


def _on_disk(path: Path) -> set[Path]:
    if path.is_file():
        return {path}
    root = root_of(path)
    pattern = str(path.relative_to(root))
    if root == path and not path.is_dir():
        raise InputError(f"{path} is not a file or a folder; save its rows to a file")
    if root != path and not _is_glob(pattern):
        raise InputError(f"{path} does not exist; name a file, a folder or a glob")
    # Unlike `Path.glob`, this matches files with a last `**`.
    matches = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    visible = (match for match in matches if not any(map(is_marker, match.parts)))
    _refuse_table_format(root)
    return {file for match in visible for file in _walk(root / match)}


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    _refuse_table_format(path)
    for child in path.iterdir():
        if not is_marker(child.name):
            yield from _walk(child)


def _refuse_table_format(folder: Path) -> None:
    for name in _TABLE_LOGS:
        if (folder / name).is_dir():
            raise _table_error(folder / name)


def _in_bucket(path: Path) -> set[Path]:
    """What `_on_disk` would give for the same names, from one listing."""
    if isinstance(path, ObjectFile):
        return {path}
    root = root_of(path)
    bucket, pattern = Bucket(root), path.parts[len(root.parts) :]
    exact = "/".join(pattern)
    # An object of no bytes may only stand for a folder.
    if len(path.parts) > 2 and (size := bucket.size(exact)):
        return {ObjectFile.of(bucket, exact, size)}
    files, table_logs = set[Path](), set()
    for listed in bucket.objects():
        parts = listed.name.split("/")
        if logs := [place for place, part in enumerate(parts) if part in _TABLE_LOGS]:
            table_logs.add(root.joinpath(*parts[: logs[0] + 1]))
        elif _starts_with_match(parts, pattern) and not any(map(is_marker, parts)):
            files.add(ObjectFile.of(bucket, listed.name, listed.size))
    for log in sorted(table_logs):
        if any(file.is_relative_to(log.parent) for file in files):
            raise _table_error(log)
    return files


def _starts_with_match(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the glob matches this file, or a folder that it is in."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return _starts_with_match(parts, pattern[1:]) or _starts_with_match(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _starts_with_match(parts[1:], pattern[1:])


def _is_glob(text: str) -> bool:
    return glob.escape(text) != text


def _table_error(log: Path) -> InputError:
    return InputError(
        f"{log.parent} is a {_TABLE_LOGS[log.name]} table, whose files still hold deleted and "
        "replaced rows; export it as plain Parquet"
    )


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path
