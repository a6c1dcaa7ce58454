"""A matrix on disk, read some rows at a time."""

import os
import weakref
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from widerank.features.spec import Codes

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
