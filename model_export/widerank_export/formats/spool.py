"""A batch kept in scratch files, a column to a file, so that a log is parsed only once."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from widerank_export.formats.cells import Cells, Integers, Origin, RawBatch


def spool(batch: RawBatch, stem: Path) -> tuple[RawBatch, int]:
    """The same rows, read from files named after `stem`, and the bytes of its longest column."""
    columns, longest = {}, 0
    for number, key in enumerate(batch.columns):
        cells, path = batch[key], Path(f"{stem}-{number}")
        with path.open("wb") as file:
            file.write(cells.index.data)
            file.write(_packed(cells.texts))
        columns[key] = partial(_load, path, cells.index.dtype, cells.origin, cells.rows)
        longest = max(longest, int(cells.texts.estimated_size()))
    return RawBatch(batch.length, columns), longest


def _packed(texts: pl.Series) -> bytes:
    # As a stream, since Arrow's file format takes polars ten times as long to open.
    return texts.to_frame("text").write_ipc_stream(None, compression="lz4").getvalue()


def _load(path: Path, kind: np.dtype[Any], origin: Origin, rows: range | Integers) -> Cells:
    with path.open("rb") as file:
        index = np.frombuffer(file.read(len(rows) * kind.itemsize), kind)
        return Cells(pl.read_ipc_stream(file.read()).to_series(), index, origin, rows)
