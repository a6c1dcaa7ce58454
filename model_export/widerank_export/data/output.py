"""Writing a file whole or not at all, in the format that its name asks for."""

import gzip
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import polars as pl

from widerank.errors import InputError
from widerank_export.data.files import Format, Records, is_gzipped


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


def write_rows(path: Path, blocks: Iterable[pl.DataFrame | Records]) -> None:
    """Write one block at a time. Only JSON Lines takes records, or frames of differing columns."""
    kind = Format.of(path)
    if kind is Format.PARQUET and is_gzipped(path):
        raise InputError(f"Parquet is compressed already; leave .gz off {path}")
    with draft_of(path) as draft:
        if kind is Format.PARQUET:
            parts = []
            for number, block in enumerate(blocks):
                parts.append(draft.with_name(str(number)).absolute())
                pl.DataFrame(block).write_parquet(parts[-1], compression="lz4")
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(draft)
            return
        with gzip.open(draft, "wb", 4) if is_gzipped(path) else draft.open("wb") as file:
            for number, block in enumerate(blocks):
                if isinstance(block, list):
                    file.write(msgspec.json.Encoder().encode_lines(block))
                elif kind is Format.JSON_LINES:
                    file.write(block.write_ndjson().encode())
                else:
                    separator = "\t" if kind is Format.TSV else ","
                    text = block.write_csv(include_header=not number, separator=separator)
                    file.write(text.encode())
