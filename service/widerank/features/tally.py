"""Counts each feature's known, unknown and missing values."""

from collections.abc import Iterator

import numpy as np

from widerank.features.contract import CODES, Rows
from widerank.features.encoder import Encoder
from widerank.features.spec import MISSING, UNKNOWN

_BATCH_CODES = 100_000


class Tally:
    """A list counts once: as missing if it is empty, and as unknown if any of its values is."""

    def __init__(self, encoder: Encoder) -> None:
        self._fields = [field for field in encoder.fields.values() if field.codec.encoding == CODES]
        inputs = [
            tensor
            for tensor in encoder.inputs
            if tensor.name in {field.input for field in self._fields}
        ]
        self._rows = {tensor.name: 0 for tensor in inputs}
        self._counts = {tensor.name: np.zeros((2, tensor.width), np.int64) for tensor in inputs}
        logged = map(encoder.all_fields.__getitem__, encoder.fields)
        self._uncoded = [field for field in logged if field.codec.encoding != CODES]
        self._uncoded_counts = np.zeros((len(self._uncoded), 2), np.int64)
        """For each feature that is no matrix of codes: the rows that have it, and those without."""
        self._pending: list[Rows] = []
        self._pending_codes = 0

    def add(self, rows: Rows) -> None:
        # Counting many requests at once costs a fraction of counting each.
        self._pending.append(rows)
        for tensor in rows:
            self._pending_codes += tensor.size
        if self._pending_codes > _BATCH_CODES:
            self._count()

    def counts(self) -> Iterator[tuple[str, str, int]]:
        """Each feature's name, a state and its count, where that is not 0."""
        self._count()
        for field in self._fields:
            # A list's codes rise, so its first column tells its state.
            missing, unknown = self._counts[field.input][:, field.columns.start].tolist()
            known = self._rows[field.input] - missing - unknown
            for state, count in (("known", known), ("unknown", unknown), ("missing", missing)):
                if count:
                    yield field.feature.name, state, count
        for field, counts in zip(self._uncoded, self._uncoded_counts.tolist(), strict=True):
            for state, count in zip(("known", "missing"), counts, strict=True):
                if count:
                    yield field.feature.name, state, count

    def _count(self) -> None:
        for name, counts in self._counts.items() if self._pending else ():
            codes = np.concatenate([rows[name] for rows in self._pending])
            self._rows[name] += len(codes)
            odd = np.flatnonzero(codes <= UNKNOWN)
            if len(odd):
                width = codes.shape[1]
                cells = (codes.take(odd) - MISSING) * width + odd % width
                counts += np.bincount(cells, minlength=2 * width).reshape(2, width)
        for field, totals in zip(self._uncoded, self._uncoded_counts, strict=True):
            for rows in self._pending:
                columns = field.of(rows)
                # The first column is seldom 0 where there is a value, so few rows are read whole.
                missing = np.count_nonzero(~columns[columns[:, 0] == 0].any(1))
                totals += len(columns) - missing, missing
        self._pending, self._pending_codes = [], 0
