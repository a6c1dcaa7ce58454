"""Training rows of both classes, few enough to test every column against the label in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Side, fold
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, RawBatch
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.groups import id_keys, places_in_table
from widerank_export.schema.log import Log

_MOST_OF_A_CLASS = 10_000
_ENOUGH_OF_A_CLASS = 2000
_LEAST_PARTS = 3
_MOST_PARTS = 24
_BINS = 32


@dataclass(frozen=True)
class SampledColumn:
    """A feature's value in each sampled row."""

    name: str
    values: Doubles
    """Numbers, or a hash of each text; NaN if the cell is empty."""
    is_ordered: bool
    present: Mask
    """False for a row whose file lacks the column."""

    @cached_property
    def is_flag(self) -> bool:
        return self.is_ordered and bool(np.isin(np.nan_to_num(self.values), (0, 1)).all())

    @cached_property
    def codes(self) -> Integers:
        """A small number for each distinct value, which rises with the value."""
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def bins(self) -> Integers:
        """`codes`, with the neighbouring values of a number merged."""
        if not self.is_ordered or self.codes.max() < _BINS:
            return self.codes
        edges = np.unique(np.quantile(self.codes, np.linspace(0, 1, _BINS + 1), method="lower"))
        bins: Integers = edges.searchsorted(self.codes)
        return bins


class LabelledSample:
    """Each class of one head is drawn apart, so that rare positives are enough to judge by.

    Only a few parts of a long log are read. The rows are in random order.
    """

    def __init__(self, log: Log, files: dict[Side, TableFile], head: int) -> None:
        self._ids, self._files = log.roles.ids, files
        draw = np.random.default_rng(0)
        parts = log.training_parts
        batches, labels, counts = [], [], np.zeros(2, np.int64)
        for place in draw.permutation(len(parts))[:_MOST_PARTS]:
            part = parts[place]
            batches.append(part.batch)
            labels.append(
                np.where(part.held, 2, np.nan_to_num(log.classes(part, head), nan=2)).astype(
                    np.uint8
                )
            )
            counts += np.bincount(labels[-1], minlength=2)[:2]
            if len(batches) >= _LEAST_PARTS and counts.min() >= _ENOUGH_OF_A_CLASS:
                break
        self.positive_rate = float(counts[1] / max(counts.sum(), 1))
        shares = np.append(_MOST_OF_A_CLASS / np.maximum(counts, 1), 0)
        chosen = [np.flatnonzero(draw.random(len(part)) < shares[part]) for part in labels]
        self._rows: list[tuple[RawBatch, Integers]] = list(zip(batches, chosen, strict=True))
        positive = np.concatenate([part[rows] for part, rows in zip(labels, chosen, strict=True)])
        self._order = draw.permutation(len(positive))
        self.positive: Mask = positive[self._order] == 1

    def column(self, feature: Feature) -> SampledColumn:
        """From the log where it has the column, and otherwise from the user or item file."""
        pieces = [self._cells(feature, batch, rows) for batch, rows in self._rows]
        given = [cells for cells in pieces if cells]
        is_number = CODECS[feature.kind].is_ordered or all(map(_are_booleans, given))
        values, present = [], []
        for cells, (_, rows) in zip(pieces, self._rows, strict=True):
            values.append(_values(cells, is_number) if cells else np.full(len(rows), np.nan))
            present.append(np.full(len(rows), cells is not None))
        ordered = np.concatenate(values)[self._order]
        return SampledColumn(feature.name, ordered, is_number, np.concatenate(present)[self._order])

    def _cells(self, feature: Feature, batch: RawBatch, rows: Integers) -> Cells | None:
        if feature.name in batch:
            return batch[feature.name].take(rows)
        file = self._files.get(feature.side)
        if file is None or (cells := file.columns.get(fold(feature.name))) is None:
            return None
        ids = batch[self._ids[feature.side]].take(rows)
        places = places_in_table(id_keys(ids), file, feature.name)
        texts = pl.concat([pl.Series([""]), cells.texts]).gather(places + 1)
        return Cells.of(texts, cells.origin, ids.rows)


def _are_booleans(cells: Cells) -> bool:
    if len(cells.texts) > 3:
        return False
    numbers, problems = cells.try_numbers()
    return not problems and bool(np.isin(np.nan_to_num(numbers), (0, 1)).all())


def _values(cells: Cells, is_number: bool) -> Doubles:
    if is_number:
        return cells.try_numbers()[0][cells.index]
    hashes = cells.texts.hash().to_numpy().astype(np.float64)
    return np.where(cells.filled(), hashes[cells.index], np.nan)
