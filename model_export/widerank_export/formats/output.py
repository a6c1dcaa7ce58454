"""Writing a file whole or not at all, in the format that its name asks for."""

import bz2
import gzip
import lzma
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from widerank.buckets import Bucket
from widerank.errors import InputError
from widerank.paths import BucketPath, location
from widerank.scratch import scratch_folder
from widerank_export.formats import formulas
from widerank_export.formats.blocks import Objects
from widerank_export.formats.listing import identity_of
from widerank_export.formats.reading import Format, compression_of

_LEAST_GROUP_ROWS = 10_000

_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": lambda path: gzip.open(path, "wb", 4),  # noqa: SIM115
    ".bz2": lambda path: bz2.open(path, "wb"),  # noqa: SIM115
    ".xz": lambda path: lzma.open(path, "wb", preset=1),  # noqa: SIM115
    ".zst": lambda path: pa.output_stream(path, compression="zstd"),
    "": lambda path: path.open("wb"),
}


def output_format(path: Path) -> Format:
    """Refuses a name that cannot be written. Call it before the work, to fail early."""
    kind, compression = Format.named(location(path).name), compression_of(path.name)
    if kind is None or kind is Format.EXCEL or compression not in _OPENERS:
        raise InputError(
            f"cannot tell the format to write {path} in; use .csv, .tsv, .parquet or .jsonl, "
            "with .gz, .bz2, .xz or .zst after it to compress it"
        )
    if kind is Format.PARQUET and compression:
        raise InputError(f"Parquet is compressed already; leave {compression} off {path}")
    return kind


def limit_readers(path: Path, inputs: Collection[Path]) -> bool:
    """Take access to `path` from users whose access to one of `inputs` its mode forbids.

    Returns whether any was taken. If only a group may read the inputs, `path` joins that group.
    """
    groups = {group for group in map(_readers_group, inputs) if group is not None}
    if not groups:
        return False
    if len(groups) == 1:
        with suppress(PermissionError):
            os.chown(path, -1, min(groups))
    status = path.stat()
    denied = stat.S_IRWXO if groups == {status.st_gid} else stat.S_IRWXO | stat.S_IRWXG
    if status.st_mode & denied:
        path.chmod(stat.S_IMODE(status.st_mode) & ~denied)
    return bool(status.st_mode & denied)


def _readers_group(path: Path) -> int | None:
    """None if anyone may read it, and -1 if only its owner may. A bucket counts as that private."""
    if isinstance(path, BucketPath):
        return -1
    status = path.stat()
    if status.st_mode & stat.S_IROTH:
        return None
    return status.st_gid if status.st_mode & stat.S_IRGRP else -1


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


@contextmanager
def stream_to(path: Path, inputs: Collection[Path] = ()) -> Iterator[IO[bytes]]:
    """`draft_of`, opened, and compressed if the name says so."""
    with draft_of(path, inputs) as draft, _OPENERS[compression_of(path.name)](draft) as file:
        yield file


def write_rows(
    path: Path, blocks: Iterator[pl.DataFrame | pa.Table | Objects], inputs: Collection[Path] = ()
) -> None:
    """Write one block at a time.

    Only Parquet takes Arrow tables. Only JSON Lines takes objects, or frames of differing columns.
    """
    kind = output_format(path)
    if kind is Format.PARQUET:
        with draft_of(path, inputs) as draft:
            _write_parquet(draft, map(_as_table, blocks))
        return
    with stream_to(path, inputs) as file:
        for number, block in enumerate(blocks):
            if isinstance(block, list):
                file.write(msgspec.json.Encoder().encode_lines(block))
            elif kind is Format.JSON_LINES:
                file.write(block.write_ndjson().encode())
            else:
                separator = "\t" if kind is Format.TSV else ","
                text = formulas.escape(block).write_csv(
                    include_header=not number, separator=separator
                )
                file.write(text.encode())


def _as_table(block: pl.DataFrame | pa.Table) -> pa.Table:
    return block.to_arrow() if isinstance(block, pl.DataFrame) else block


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first, waiting = next(tables), []
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            waiting.append(table)
            if sum(map(len, waiting)) >= _LEAST_GROUP_ROWS:
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
