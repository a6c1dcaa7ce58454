"""Encoded rows on disk, read a batch at a time."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Rows
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import Codes, Side
from widerank.features.table import Table
from widerank_export.dataset.encoding import table_inputs

Index = slice | NDArray[np.integer]

MAPPED_BYTES = 128 << 20
"""A larger matrix is read and not mapped: mapped pages count as the process's memory."""


class Matrix:
    """A file of int32 rows."""

    def __init__(self, path: Path, width: int) -> None:
        self._width = width
        self._stride = 4 * width
        size = path.stat().st_size
        self._length = size // self._stride
        self._mapped: Codes | None = None
        if 0 < size <= MAPPED_BYTES:
            self._mapped = np.asarray(np.memmap(path, np.int32, "r")).reshape(-1, width)
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def __getitem__(self, index: Index) -> Codes:
        if self._mapped is not None:
            return self._mapped[index] if isinstance(index, slice) else self._mapped.take(index, 0)
        if isinstance(index, slice):
            index = np.arange(*index.indices(self._length))
        index = index.astype(np.int64)
        # One read for each run of neighbouring rows.
        runs = np.flatnonzero(np.diff(index, prepend=-2) != 1)
        sizes = np.diff(runs, append=len(index)) * self._stride
        offsets = index[runs] * self._stride
        data = b"".join(map(os.pread, repeat(self._file), sizes.tolist(), offsets.tolist()))
        return np.frombuffer(data, np.int32).reshape(len(index), self._width)


class Layout:
    """A stored row: its row in each table, then the features that the log gives.

    Floats are stored as their bits, so that one int32 matrix holds everything.
    """

    def __init__(self, encoder: Encoder, tables: Mapping[Side, Table], stored: Sequence[Field]):
        self.encoder = encoder
        self.tables = tables
        self._columns = {
            tensor.name: np.array(
                [
                    column
                    for field in stored
                    if field.input == tensor.name
                    for column in range(field.columns.start, field.columns.stop)
                ],
                np.intp,
            )
            for tensor in encoder.inputs
        }
        self.width = len(tables) + sum(map(len, self._columns.values()))

    def pack(self, rows: Rows, places: Mapping[Side, Codes]) -> Codes:
        parts = [places[side][:, None] for side in self.tables]
        parts += [rows[name].view(np.int32)[:, columns] for name, columns in self._columns.items()]
        return np.hstack(parts)

    def unpack(self, packed: Codes) -> Rows:
        places = {side: packed[:, column] for column, side in enumerate(self.tables)}
        rows, start = table_inputs(self.encoder, self.tables, places, len(packed)), len(places)
        for name, columns in self._columns.items():
            stored = packed[:, start : start + len(columns)]
            whole = len(columns) == rows[name].shape[1]  # A slice is much faster than an index.
            rows[name].view(np.int32)[:, slice(None) if whole else columns] = stored
            start += len(columns)
        return rows


@dataclass(frozen=True)
class Examples:
    """Labelled rows, in time order if the log has a time column, else in the log's order.

    The arrays are read-only maps of files, and `rows` never holds more than it is asked for.
    """

    matrix: Matrix
    layout: Layout
    labels: NDArray[np.uint8]
    weights: NDArray[np.float32] | None = None
    positions: NDArray[np.int32] | None = None
    """Where the row was shown, from 0. Never a feature."""
    users: NDArray[np.int32] | None = None
    """The row in the user table; 0 where the id is missing."""
    items: NDArray[np.int32] | None = None
    times: NDArray[np.float64] | None = None
    """In seconds."""

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, index: Index) -> Rows:
        """Fresh, contiguous matrices that the caller may change."""
        return self.layout.unpack(self.matrix[index])
