"""Encoded rows on disk, read a batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array, Rows
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import Codes, Floats, Head, Side
from widerank.features.table import Table
from widerank.signals.state import Values
from widerank_export.dataset.encoding import table_inputs, write_derived
from widerank_export.dataset.matrix import Index, Matrix
from widerank_export.metrics import classes


class RowLayout:
    """A stored row: its row in each table, then the features that the log gives.

    Floats are stored as their bits, so that one int32 matrix holds everything.
    """

    def __init__(self, encoder: Encoder, tables: Mapping[Side, Table], stored: Sequence[Field]):
        self.encoder = encoder
        self.tables = tables
        self._stored = stored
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

    def of(self, encoder: Encoder) -> "RowLayout":
        """The same stored rows, for an encoder that has derived features too."""
        return RowLayout(encoder, self.tables, self._stored)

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
    layout: RowLayout
    labels: Array
    """With one label, 0 or 1 for each row, in uint8. Otherwise as `outcomes` gives them."""
    weights: NDArray[np.float32] | None = None
    positions: NDArray[np.int32] | None = None
    """Where the row was shown, from 0. Never a feature."""
    users: NDArray[np.int32] | None = None
    """The row in the user table; 0 where the id is missing."""
    items: NDArray[np.int32] | None = None
    times: NDArray[np.float64] | None = None
    """In seconds."""
    log_q: NDArray[np.float32] | None = None
    """If negatives were drawn by popularity, what to subtract from each logit for the loss."""
    signals: Callable[[Index], Values] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.layout.encoder.spec.heads

    def outcomes(self, index: Index) -> Floats:
        """[rows, heads]: 0 or 1 for a label, an amount's value, and NaN where it is unknown."""
        return self.labels[index].astype(np.float32).reshape(-1, len(self.heads))

    def classes(self, index: Index) -> Floats:
        """`outcomes`, with each amount as a label that is positive above its mean."""
        columns = zip(self.outcomes(index).T, self.heads, strict=True)
        return np.stack([classes(column, head.is_amount) for column, head in columns], 1)

    def positive(self, index: Index) -> NDArray[np.bool_]:
        """The rows in which some head is above 0."""
        positive = self.labels[index] > 0
        return positive if positive.ndim == 1 else np.asarray(positive.any(1))

    def column(self, head: int) -> Array:
        """One head's outcomes in all the rows, without a copy."""
        return self.labels.reshape(len(self), -1)[:, head]

    def rows(self, index: Index) -> Rows:
        """Fresh, contiguous matrices that the caller may change."""
        rows = self.layout.unpack(self.matrix[index])
        if self.layout.encoder.ages:
            times = None if self.times is None else self.times[index]
            self.layout.encoder.write_ages(rows.tensors, times)
        if self.signals:
            write_derived(self.layout.encoder, rows, self.signals(index))
        return rows
