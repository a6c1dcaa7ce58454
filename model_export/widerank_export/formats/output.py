"""Writing a file whole or not at all, in the format that its name asks for."""

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

import msgspec
import polars as pl
from polars.io.plugins import register_io_source

from widerank.errors import InputError
from widerank_export.formats.files import Format, is_gzipped
from widerank_export.formats.json_lines import Objects

_LEAST_GROUP_ROWS = 10_000


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path in a scratch folder beside `path`, whose place it takes if nothing goes wrong."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".widerank-", dir=path.parent))
    try:
        yield folder / "draft"
        (folder / "draft").replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def stream_to(path: Path) -> Iterator[BufferedIOBase]:
    """`draft_of`, opened, and gzipped if the name says so."""
    with (
        draft_of(path) as draft,
        gzip.open(draft, "wb", 4) if is_gzipped(path) else draft.open("wb") as file,
    ):
        yield file


def write_rows(path: Path, blocks: Iterator[pl.DataFrame | Objects]) -> None:
    """Write one block at a time. Only JSON Lines takes objects, or frames of differing columns."""
    kind = Format.of(path)
    if kind is Format.PARQUET:
        _write_parquet(path, map(pl.DataFrame, blocks))
        return
    with stream_to(path) as file:
        for number, block in enumerate(blocks):
            if isinstance(block, list):
                file.write(msgspec.json.Encoder().encode_lines(block))
            elif kind is Format.JSON_LINES:
                file.write(block.write_ndjson().encode())
            else:
                separator = "\t" if kind is Format.TSV else ","
                file.write(block.write_csv(include_header=not number, separator=separator).encode())


def _write_parquet(path: Path, frames: Iterator[pl.DataFrame]) -> None:
    if is_gzipped(path):
        raise InputError(f"Parquet is compressed already; leave .gz off {path}")
    with draft_of(path) as draft:
        first = next(frames)
        rows = register_io_source(lambda *_: chain([first], frames), schema=first.schema)
        rows.sink_parquet(draft.absolute(), row_group_size=max(len(first), _LEAST_GROUP_ROWS))
