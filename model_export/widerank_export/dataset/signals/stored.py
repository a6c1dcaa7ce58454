"""Rows' signals in a scratch file."""

from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Feature
from widerank.signals.state import Values
from widerank_export.dataset.matrix import Index, Matrix


class StoredSignals:
    """Rows may be written in any order. Floats are stored as their bits."""

    def __init__(self, path: Path, features: Iterable[Feature], rows: int) -> None:
        widths = {feature.name: feature.width for feature in features}
        *starts, self._width = accumulate(widths.values(), initial=0)
        self._columns = {
            name: slice(start, start + widths[name])
            for name, start in zip(widths, starts, strict=True)
        }
        self._path = path
        with path.open("wb") as file:
            file.truncate(4 * self._width * rows)
        self._matrix = Matrix(path, self._width)

    def write(self, rows: Array, values: Values) -> None:
        shape = len(rows), -1
        parts = [values[name].view(np.int32) for name in self._columns]
        # Mapped afresh each time, since the pages of a lasting map would count as memory.
        mapped = np.memmap(self._path, np.int32, "r+").reshape(-1, self._width)
        mapped[rows] = np.hstack(parts).reshape(shape)

    def read(self, index: Index) -> Values:
        """As int32, whatever their type."""
        rows = self._matrix[index]
        return {name: rows[:, columns] for name, columns in self._columns.items()}
