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

_LEAST_EVIDENCE = 10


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
        self.times = timed
        self.keys = {side: id_keys(self.column(name)[0]) for side, name in log.roles.ids.items()}
        self.ids = {
            side: np.where(keys != 0, np.unique(keys, return_inverse=True)[1], -1)
            for side, keys in self.keys.items()
        }
        """By side, a number for each row's id, or -1 if it is missing."""
        self.repeats = {side: Repeats(ids, timed) for side, ids in self.ids.items()}

    def column(self, name: str) -> tuple[Cells, Integers]:
        """The cells, and a number for each sampled row's value, or -1 if its file has none."""
        parts = [(part.batch, rows) for part, rows in self._parts]
        pieces = [_kept(batch[name].take(rows)) for batch, rows in parts if name in batch]
        if len({piece.origin.decimal_mark == "," for piece in pieces}) > 1:
            pieces = list(map(_with_dots, pieces))
        cells = Cells.join(pieces)
        present = np.concatenate([np.full(rows.sum(), name in batch) for batch, rows in parts])
        values = np.full(len(present), -1, np.int32)
        tokens = pl.Series([token(text) or "" for text in cells.texts], dtype=pl.String)
        values[present] = factorise(tokens)[1][cells.index]
        return cells, values

    def positive_shares(self, side: Side, keys: Keys) -> Doubles:
        """The share of positive rows of each user or item, or NaN for one not in the sample."""
        known, places = np.unique(self.keys[side], return_inverse=True)
        shares = np.bincount(places, self.labels) / np.bincount(places)
        at = known.searchsorted(keys).clip(max=len(known) - 1)
        return np.where((known[at] == keys) & (keys != 0), shares[at], np.nan)

    def outcomes(self, side: Side, numbers: Doubles, present: Mask) -> tuple[Doubles, Doubles]:
        """The number and the share of positives of each row, or of each id on a side with ids.

        `numbers` has an entry for each of the `present` rows.
        """
        if side not in self.keys:
            return numbers, self.labels[present].astype(np.float64)
        keys, firsts = np.unique(self.keys[side][present], return_index=True)
        return numbers[firsts], self.positive_shares(side, keys)

    def is_shared(self, values: Doubles) -> bool | None:
        """Whether the rows of one request agree on a value; None if too few requests show it.

        A request is a list, or else one user's rows of one instant. NaN is a missing value.
        """
        if self.log.roles.group:
            keys = np.concatenate([self.log.groups(part)[rows] for part, rows in self._parts])
        elif self.times is not None and Side.USER in self.keys:
            keys = self.keys[Side.USER] * (2 * pl.Series(self.times).hash().to_numpy() + 1)
        else:
            return None
        order = np.argsort(keys, kind="stable")
        together = (np.diff(keys[order]) == 0) & (keys[order][1:] != 0)
        pairs = values[np.stack([order[:-1], order[1:]])[:, together]]
        pairs = pairs[:, ~np.isnan(pairs).all(0)]
        shares = np.unique(pairs, return_counts=True)[1] / max(pairs.size, 1)
        by_chance = pairs.shape[1] * (1 - np.square(shares).sum())
        if not pairs.size or by_chance < _LEAST_EVIDENCE:
            return None
        return bool(np.count_nonzero(pairs[0] != pairs[1]) <= 0.05 * by_chance)

    def whole(self, name: str) -> Iterator[Cells]:
        return (part.batch[name] for part in self.log.parts if name in part.batch)


def _with_dots(cells: Cells) -> Cells:
    """A column's numbers must have one decimal mark, once those of several files are joined."""
    if cells.origin.decimal_mark != ",":
        return cells
    numbers, _ = cells.try_numbers()
    respelt = cells.texts.str.contains("[,.]") & pl.Series(np.isfinite(numbers))
    texts = pl.Series(numbers).cast(pl.String).zip_with(respelt, cells.texts)
    return Cells.of(texts.gather(cells.index), replace(cells.origin, decimal_mark="."), cells.rows)


def _kept(cells: Cells) -> Cells:
    return replace(cells, texts=detached(cells.texts))
