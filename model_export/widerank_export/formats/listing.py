"""The files that a path stands for: itself, those under a folder, or those that a glob matches."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from widerank.errors import InputError
from widerank.paths import local_path
from widerank_export.formats.reading import compression_of

_MARKER = re.compile(r"[._~].*|.*\.crc|.*\$folder\$|.*manifest|success|readme.*", re.IGNORECASE)
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATE_PARTS = ("year", "month", "day")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def files_of(path: Path) -> list[Path]:
    """In the order of their names, with `part-2` before `part-10`."""
    if local_path(path).is_file():
        return [path]
    root = root_of(path)
    pattern = str(path.relative_to(root))
    if root == path and not path.is_dir():
        raise InputError(f"{path} is not a file or a folder; save its rows to a file")
    if root != path and glob.escape(pattern) == pattern:
        raise InputError(f"{path} does not exist; name a file, a folder or a glob")
    # Unlike `Path.glob`, this matches files with a last `**`.
    matches = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    visible = (match for match in matches if not any(map(is_marker, match.parts)))
    _refuse_table_format(root)
    files = {file for match in visible for file in _walk(root / match)}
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
    return next(folder for folder in (path, *path.parents) if folder.exists())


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


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    _refuse_table_format(path)
    for child in path.iterdir():
        if not is_marker(child.name):
            yield from _walk(child)


def _refuse_table_format(folder: Path) -> None:
    for name, kind in _TABLE_LOGS.items():
        if (folder / name).is_dir():
            raise InputError(
                f"{folder} is a {kind} table, whose files still hold deleted and replaced rows; "
                "export it as plain Parquet"
            )


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path
