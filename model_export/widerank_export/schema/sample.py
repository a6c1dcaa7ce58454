"""Rows spread through a log, few enough to judge each column on in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from widerank.features.spec import Side
from widerank.features.values import token
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, detached, factorise
from widerank_export.schema.groups import Keys, id_keys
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
        timed = None
        if all(part.time_file for part in log.parts):
            timed = np.concatenate([np.asarray(part.times())[rows] for part, rows in self._parts])
        labels = np.concatenate([log.classes(part)[rows] for part, rows in self._parts])
        self.labels = np.nan_to_num(labels)
        """Of the first head."""
        self._keys = {side: id_keys(self.column(name)[0]) for side, name in log.roles.ids.items()}
        self.ids = {
            side: np.where(keys != 0, np.unique(keys, return_inverse=True)[1], -1)
            for side, keys in self._keys.items()
        }
        """By side, a number for each row's id, or -1 if it is missing."""
        self.repeats = {side: Repeats(ids, timed) for side, ids in self.ids.items()}

    def column(self, name: str) -> tuple[Cells, Integers]:
        """The cells, and a number for each sampled row's value, or -1 if its file has none."""
        parts = [(part.batch, rows) for part, rows in self._parts]
        cells = Cells.join(
            [_kept(batch[name].take(rows)) for batch, rows in parts if name in batch]
        )
        present = np.concatenate([np.full(rows.sum(), name in batch) for batch, rows in parts])
        values = np.full(len(present), -1, np.int32)
        tokens = pl.Series([token(text) or "" for text in cells.texts], dtype=pl.String)
        values[present] = factorise(tokens)[1][cells.index]
        return cells, values

    def positive_shares(self, side: Side, keys: Keys) -> Doubles:
        """The share of positive rows of each user or item, or NaN for one not in the sample."""
        known, places = np.unique(self._keys[side], return_inverse=True)
        shares = np.bincount(places, self.labels) / np.bincount(places)
        at = known.searchsorted(keys).clip(max=len(known) - 1)
        return np.where((known[at] == keys) & (keys != 0), shares[at], np.nan)

    def outcomes(self, side: Side, numbers: Doubles, present: Mask) -> tuple[Doubles, Doubles]:
        """The number and the share of positives of each row, or of each id on a side with ids.

        `numbers` has an entry for each of the `present` rows.
        """
        if side not in self._keys:
            return numbers, self.labels[present].astype(np.float64)
        keys, firsts = np.unique(self._keys[side][present], return_index=True)
        return numbers[firsts], self.positive_shares(side, keys)

    def whole(self, name: str) -> Iterator[Cells]:
        return (part.batch[name] for part in self.log.parts if name in part.batch)


def _kept(cells: Cells) -> Cells:
    return replace(cells, texts=detached(cells.texts))
