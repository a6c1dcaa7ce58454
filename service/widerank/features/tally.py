"""Counts each feature's known, unknown and missing values."""

from collections.abc import Iterator

import numpy as np

from widerank.features.encoder import Encoder
from widerank.features.spec import MISSING, UNKNOWN, Rows, Side

_BATCH_CODES = 100_000


class Tally:
    """A list counts once: as missing if it is empty, and as unknown if any of its values is."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._rows = dict.fromkeys(Side, 0)
        self._counts = {side: np.zeros((2, encoder.widths[side]), np.int64) for side in Side}
        self._pending: list[Rows] = []
        self._pending_codes = 0

    def add(self, rows: Rows) -> None:
        # Counting many requests at once costs a fraction of counting each.
        self._pending.append(rows)
        self._pending_codes += rows.user.size + rows.impression.size + rows.item.size
        if self._pending_codes > _BATCH_CODES:
            self._count()

    def counts(self) -> Iterator[tuple[str, str, int]]:
        """Each feature's name, a state and its count, where that is not 0."""
        self._count()
        for name, field in self._encoder.fields.items():
            # A list's codes rise, so its first column tells its state.
            missing, unknown = self._counts[field.feature.side][:, field.columns.start].tolist()
            known = self._rows[field.feature.side] - missing - unknown
            states = {"known": known, "unknown": unknown, "missing": missing}
            yield from ((name, state, count) for state, count in states.items() if count)

    def _count(self) -> None:
        for side, parts in zip(Side, zip(*self._pending, strict=True), strict=False):
            codes = np.concatenate(parts)
            self._rows[side] += len(codes)
            odd = np.flatnonzero(codes <= UNKNOWN)
            if len(odd):
                width = codes.shape[1]
                cells = (codes.take(odd) - MISSING) * width + odd % width
                self._counts[side] += np.bincount(cells, minlength=2 * width).reshape(2, width)
        self._pending, self._pending_codes = [], 0
