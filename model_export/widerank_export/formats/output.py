"""Writing rows in the format, and with the compression, that a file's name asks for."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from widerank.errors import InputError
from widerank.paths import location
from widerank_export.formats import formulas
from widerank_export.formats.blocks import Objects
from widerank_export.formats.drafts import draft_of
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
