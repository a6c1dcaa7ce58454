"""A log's rows, in order and unchanged, with the served model's score beside each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank.repository.version import Version
from widerank.scratch import scratch_folder
from widerank_export.dataset.coverage import Coverage
from widerank_export.dataset.encoding import encode
from widerank_export.evaluation.score_columns import ScoreColumns
from widerank_export.evaluation.signals import (
    FrozenSignals,
    SignalSource,
    replay_file,
    times_of,
    untimed_notes,
)
from widerank_export.formats import parquet
from widerank_export.formats.blocks import Block, Objects
from widerank_export.formats.cells import Doubles, Integers, RawBatch
from widerank_export.formats.drafts import refuse_overwriting
from widerank_export.formats.files import Source
from widerank_export.formats.output import output_format, write_rows
from widerank_export.formats.prefetch import prefetched
from widerank_export.formats.reading import Format
from widerank_export.schema.row_reader import RowReader


class Written(NamedTuple):
    rows: int
    notes: list[str]
    """What a reader of the scores should know, a line each."""


def score(
    version: Version,
    sources: Sequence[Source],
    out: Path,
    column: str = "score",
    delay: float | None = None,
) -> Written:
    """Write `out`. Cells keep their types where both formats can.

    A row that is a whole list gets a list of scores, one for each id that was shown. With `delay`,
    the signals are fed the file's own outcomes so many seconds late.
    """
    kind = output_format(out)
    inputs = [file for source in sources for file in source.files]
    refuse_overwriting(out, inputs)
    if not fold(column):
        raise InputError("--column needs a name, such as new_score")
    names: dict[str, str] = {}
    columns = ScoreColumns(version, column)
    for source in sources:
        if taken := [name for name in columns.names if name in source]:
            raise InputError(
                f"{source.path} already has a column {quoted(taken[0])}; "
                "give the new one another name, such as --column new_score"
            )
        for name in source.names:
            names.setdefault(fold(name), name)
    first = sources[0]
    typed = kind is Format.PARQUET and all(
        source.schema() and (source.schema(), source.names) == (first.schema(), first.names)
        for source in sources
    )
    count = 0
    notes: list[str] = []

    def scored(scorer: _Scorer) -> Iterator[pl.DataFrame | pa.Table | Objects]:
        nonlocal count
        for source in sources:
            spelt = dict(zip(source.columns, range(len(source.names)), strict=True))
            aligned = [
                (pl.nth(spelt[key]) if key in spelt else pl.lit(None, pl.String)).alias(name)
                for key, name in names.items()
            ]
            added = [spelt[fold(name)] for name in source.partitions]
            for batch, block in source.blocks():
                scores = scorer.scores(batch)
                count += batch.length
                if typed or kind is Format.JSON_LINES:
                    yield _extended(block, block.text.select(pl.nth(added), *scores), typed)
                else:
                    yield block.text.select(
                        *aligned, *(scores if kind is Format.PARQUET else map(_as_text, scores))
                    )
        notes.extend(scorer.finish())  # While the file is still a draft, since this may raise.

    with scratch_folder() as scratch:
        signals: SignalSource = FrozenSignals(version, hide_outcomes=False)
        if delay is not None:
            spec, reader = version.encoder.spec, RowReader(version)
            batches = (batch for source in sources for batch in source.batches())
            rows = (items for batch in batches for items, _ in reader.every_row(batch))
            signals = replay_file(version, rows, spec.heads, delay, scratch)
        write_rows(out, prefetched(scored(_Scorer(version, signals, columns))), inputs)
    return Written(count, notes)


class _Scorer:
    def __init__(self, version: Version, signals: SignalSource, columns: ScoreColumns) -> None:
        self._signals = signals
        self._version = version
        self._columns = columns
        self._reader = RowReader(version)
        self._coverage = Coverage.of(version)
        self._forms: set[bool] = set()
        self._untimed: list[str] = []

    def scores(self, batch: RawBatch) -> list[pl.Series]:
        """The new columns: a number for each row, or a list for each if the rows are lists."""
        names = self._columns.names
        scores: list[Doubles] = [np.empty((0, len(names)))]
        owners: list[Integers] = [np.empty(0, np.intp)]
        are_lists = True
        for items, listed_by in self._reader.every_row(batch):
            self._coverage.add(items)
            rows, places = encode(items, self._version.encoder, self._version.tables)
            times = times_of(items, self._version.encoder.spec)
            if times is None and items.length:
                self._untimed = untimed_notes(self._version)
            self._version.encoder.write_ages(rows.tensors, times)
            self._signals(items, rows, times)
            scores.append(self._columns.values(items, rows, places))
            if listed_by is None:
                are_lists = False
            else:
                owners.append(listed_by)
        self._forms.add(are_lists)
        if len(self._forms) > 1:
            raise InputError(
                "one log has a row per list and another a row per item; score them apart"
            )
        columns = zip(names, np.concatenate(scores).T, strict=True)
        if not are_lists:
            return [pl.Series(name, values) for name, values in columns]
        ends = np.bincount(np.concatenate(owners), minlength=batch.length).cumsum()[:-1]
        return [
            pl.Series(name, [part.tolist() for part in np.split(values, ends)], pl.List(pl.Float64))
            for name, values in columns
        ]

    def finish(self) -> list[str]:
        """Raises if too many cells were bad, or values look respelt. Otherwise gives the notes."""
        self._reader.bad_cells.check()
        return [*self._reader.bad_cells.notes(), *self._coverage.check(), *self._untimed]


def _as_text(scores: pl.Series) -> pl.Series:
    """Delimited text has no lists, so they are written as in JSON."""
    if scores.dtype.is_float():
        return scores
    return ("[" + scores.cast(pl.List(pl.String)).list.join(",") + "]").alias(scores.name)


def _extended(
    block: Block, added: pl.DataFrame, as_arrow: bool
) -> pl.DataFrame | pa.Table | Objects:
    """The rows in the file's own types, with the `added` columns after them."""
    rows = block.original
    if isinstance(rows, list):
        return [
            record | more for record, more in zip(rows, added.iter_rows(named=True), strict=True)
        ]
    if isinstance(rows, pl.DataFrame):
        return rows.with_columns(added)
    if as_arrow:
        return pa.table(
            [*rows.columns, *added.to_arrow().columns], [*rows.schema.names, *added.columns]
        )
    return parquet.as_frame(rows).with_columns(added)
