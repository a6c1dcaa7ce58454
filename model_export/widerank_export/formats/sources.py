"""From the paths that a user gives to opened sources."""

import logging
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path

from widerank.errors import InputError
from widerank.paths import BucketPath, location
from widerank_export.formats.downloads import download_all, size_of
from widerank_export.formats.files import Source, no_rows
from widerank_export.formats.listing import files_of, identity_of, is_marker, root_of
from widerank_export.formats.reading import Format, Reading
from widerank_export.formats.shard import Shard
from widerank_export.messages import counted

_MOST_TYPED = 20
"""More paths than this come from a shell's glob, so they are read as one folder would be."""

_log = logging.getLogger(__name__)


def open_sources(
    paths: Sequence[Path], expected: Collection[str], reading: Reading, valid: Path | None = None
) -> tuple[list[Source], list[Source]]:
    """The sources of the log, and those of its validation rows. No file may be given twice.

    Each path is a file, a folder or a glob. `expected` names some columns that a header may have,
    to tell it from a title.
    """
    if not paths:
        raise InputError("no log was given; name at least one file")
    paths, valid = list(map(location, paths)), location(valid) if valid else None
    # A shell's glob takes in markers such as _SUCCESS.
    data = [path for path in paths if not _is_marker_file(path)] or paths
    listed = [(path, files_of(path)) for path in data]
    held = [(valid, files_of(valid))] if valid else []
    _refuse_repeats([file for _, files in (*listed, *held) for file in files])
    if len(listed) > _MOST_TYPED:
        listed = [(data[0], [file for _, files in listed for file in files])]
    return _open(listed, expected, reading), _open(held, expected, reading) if held else []


def open_table(path: Path, expected: Collection[str], reading: Reading) -> list[Source]:
    """Here, folders in `path` itself are not columns: `dt=…/items.csv` is a day's snapshot."""
    path = location(path)
    return _open([(path, files_of(path))], expected, reading, root_of(path))


def _open(
    listed: Sequence[tuple[Path, list[Path]]],
    expected: Collection[str],
    reading: Reading,
    root: Path | None = None,
) -> list[Source]:
    """Neighbouring files of one path share a source, if they have the same layout."""
    sources, empty, has_header = [], [], False
    download_all(file for _, files in listed for file in files)
    for path, files in listed:
        shards: list[Shard] = []
        for file in files:
            previous = shards[-1] if shards else None
            shard = None
            if size_of(file):
                shard = Shard.open(file, expected, reading, root, previous)
                has_header |= bool(shard.reader.header)
            if shard and shard.reader.has_rows:
                shards.append(shard)
            else:
                empty.append(file)
        runs = [list(run) for _, run in groupby(shards, lambda shard: shard.layout)]
        for run in runs:
            name = path if len(runs) == 1 and path not in files else run[0].path
            sources.append(Source(name, expected, run))
    if not sources:
        raise no_rows(listed[0][0], has_header)
    if empty:
        count = counted(len(empty), "file")
        _log.warning("Skipped %s with no rows. The first is %s.", count, empty[0])
    return sources


def _is_marker_file(path: Path) -> bool:
    if isinstance(path, BucketPath):  # No shell expands a URL.
        return False
    return is_marker(path.name) and path.is_file() and not Format.named(path.name)


def _refuse_repeats(files: Sequence[Path]) -> None:
    seen = set()
    for file in files:
        if (identity := identity_of(file)) in seen:
            raise InputError(f"{file} is given twice, so its rows would count twice; give it once")
        seen.add(identity)
