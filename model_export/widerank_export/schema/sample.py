"""Rows spread through a log, few enough to judge each column on in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from widerank_export.formats.cells import Cells, Integers, detached, factorise
from widerank_export.schema.log import Log
from widerank_export.schema.sides import Repeats

SAMPLED_ROWS = 100_000
SAMPLED_BYTES = 32 << 20
"""Of any one column."""


class Sample:
    def __init__(self, log: Log) -> None:
        self.log = log
        share = min(SAMPLED_ROWS / log.rows, SAMPLED_BYTES / max(log.longest_column, 1))
        self._parts = [(part, part.spread(share)) for part in log.parts]
        times = [own[rows] for part, rows in self._parts if (own := part.times()) is not None]
        timed = np.concatenate(times) if len(times) == len(log.parts) else None
        self.ids = {}
        """By side, a number for each row's id, or -1 if it is missing."""
        for side, name in log.roles.ids.items():
            cells, values = self.column(name)
            self.ids[side] = np.where(cells.filled(), values, -1)
        self.repeats = {side: Repeats(ids, timed) for side, ids in self.ids.items()}

    def column(self, name: str) -> tuple[Cells, Integers]:
        """The cells, and a number for each sampled row's value, or -1 if its file has none."""
        parts = [(part.batch, rows) for part, rows in self._parts]
        cells = Cells.join(
            [_kept(batch[name].take(rows)) for batch, rows in parts if name in batch]
        )
        present = np.concatenate([np.full(rows.sum(), name in batch) for batch, rows in parts])
        values = np.full(len(present), -1, np.int32)
        values[present] = factorise(cells.texts.str.strip_chars())[1][cells.index]
        return cells, values

    def whole(self, name: str) -> Iterator[Cells]:
        return (part.batch[name] for part in self.log.parts if name in part.batch)


def _kept(cells: Cells) -> Cells:
    return replace(cells, texts=detached(cells.texts))
