"""The rows that can be trained or judged on: those with an outcome, a weight and a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from widerank.errors import InputError
from widerank.features.spec import Head
from widerank_export.formats.cells import Cells, Doubles, Mask, RawBatch
from widerank_export.formats.times import Clock
from widerank_export.schema.bad_cells import (
    BAD_SHARE,
    MISSING_CELL,
    SKIPPED,
    BadCells,
    replace_texts,
)
from widerank_export.schema.heads import parse_head
from widerank_export.schema.outcomes import (
    BAD_WEIGHT,
    EMPTY_LABEL,
    EMPTY_NEGATIVE,
    only_positives,
    parse_labels,
    parse_weights,
)
from widerank_export.schema.roles import Roles

_BAD_FIRST_LABELS = 10_000
_ROUNDED_ID = r"^\s*-?(?:\d\.\d+[eE]\+?\d\d|(?:9[1-9]\d{14}|\d{17,})\.0+)\s*$"


class RowFilter:
    """Keeps the rows that have a weight and some outcome. Call `check` after the last batch."""

    def __init__(
        self,
        heads: Sequence[Head],
        weight: str | None,
        whole_column: Callable[[str], Iterable[Cells]],
        bad_cells: BadCells,
    ) -> None:
        """`whole_column` is called only for a head that has an empty cell."""
        self._columns = [_HeadColumn(head, whole_column, bad_cells) for head in heads]
        self._weight = weight
        self._bad_cells = bad_cells

    def usable_rows(self, batch: RawBatch) -> RawBatch:
        skipped, alone = np.ones(batch.length, np.bool_), len(self._columns) == 1
        given = [column for column in self._columns if column.head.name in batch]
        for column in given:
            batch, unknown = column.read(batch, alone)
            skipped &= unknown
        if not alone:
            outcome = "have no known outcome and are skipped"
            self._bad_cells.count(batch[given[0].head.name], skipped, EMPTY_LABEL, outcome, share=1)
        if self._weight and self._weight in batch:
            weights = batch[self._weight]
            unweighed = parse_weights(weights)[1][weights.index]
            self._bad_cells.count(weights, unweighed, BAD_WEIGHT, SKIPPED)
            skipped |= unweighed
        return batch.take(~skipped)

    def check(self) -> None:
        self._bad_cells.check()
        for column in self._columns:
            column.check()


class _HeadColumn:
    def __init__(
        self, head: Head, whole_column: Callable[[str], Iterable[Cells]], bad_cells: BadCells
    ) -> None:
        self.head = head
        self._whole_column = whole_column
        self._bad_cells = bad_cells
        self._positives = 0
        self._bad_labels = 0
        self._counts = 0
        """Bad labels that are numbers above 0."""
        self._error: InputError | None = None

    @cached_property
    def _empty_is_negative(self) -> bool:
        column = self._whole_column(self.head.name)
        return only_positives(parse_head(cells, self.head) for cells in column)

    def read(self, batch: RawBatch, alone: bool) -> tuple[RawBatch, Mask]:
        """The batch with the negatives that empty cells imply, and the rows that stay unknown."""
        cells = batch[self.head.name]
        labels = parse_head(cells, self.head)
        negative = labels.empty & (labels.empty.any() and self._empty_is_negative)
        reading = (
            "amount and are read as 0" if self.head.is_amount else "label and are read as negative"
        )
        outcome = f"have no {reading}, since all the others are positive"
        self._bad_cells.count(cells, negative[cells.index], EMPTY_LABEL, outcome, share=1)

        unknown = (labels.bad | labels.empty & ~negative)[cells.index]
        if alone:
            problem = EMPTY_LABEL if labels.empty[cells.index[unknown.argmax()]] else labels.problem
            self._bad_cells.count(cells, unknown, problem, SKIPPED)
        else:
            self._bad_cells.count(cells, labels.bad[cells.index], labels.problem, MISSING_CELL)
        self._positives += int(labels.positive[cells.index].sum())
        if labels.bad.any():
            self._count_bad_labels(cells, labels.bad, labels.problem)
        return replace_texts(batch, cells, negative, EMPTY_NEGATIVE), unknown

    def _count_bad_labels(self, cells: Cells, bad: Mask, problem: str) -> None:
        self._error = self._error or cells.error(bad, problem)
        self._bad_labels += int(bad[cells.index].sum())
        self._counts += int((bad & (cells.try_numbers()[0] > 0))[cells.index].sum())

    def check(self) -> None:
        """Where clicks are rare, labels such as `2` or `click` can be under 1% of the rows and yet
        be much of what there is to learn from. They need a rule, and are not skipped."""
        if self._error and (
            self._counts > BAD_SHARE * self._positives or self._bad_labels > self._positives
        ):
            raise self._error


def check_ids(batch: RawBatch, names: Iterable[str]) -> None:
    """Refuses ids such as 1.23457E+17, whose last digits a spreadsheet or a float has lost."""
    for cells in map(batch.__getitem__, names):
        if (rounded := cells.texts.str.contains(_ROUNDED_ID)).any():
            raise cells.error(
                rounded.to_numpy(),
                "the id {} was rounded as a float, so it may stand for several; "
                "export the column as text or as integers",
            )


def check_first_labels(cells: Cells, positive: str | None) -> None:
    """A column of ratings or counts stops a long log at once, and not after it is all read."""
    labels = parse_labels(cells, positive)
    if labels.bad[cells.index].sum() > _BAD_FIRST_LABELS:
        raise cells.error(labels.bad, labels.problem)


def file_clock(batches: list[RawBatch], roles: Roles, time_format: str | None) -> Clock:
    """The reader of one file's times."""
    time = roles.time
    return Clock((batch[time] for batch in batches if time and time in batch), time_format)


def timed_rows(
    batches: list[RawBatch],
    roles: Roles,
    row_filter: RowFilter,
    clock: Clock,
    bad_cells: BadCells,
) -> Iterator[tuple[RawBatch, Doubles | None]]:
    """One file's rows that have a label, a weight and a time, with their times."""
    time = roles.time if batches and roles.time in batches[0] else None
    for batch in map(row_filter.usable_rows, batches):
        times = None
        if time and batch.length:
            cells = batch[time]
            times = clock.try_seconds(cells)[cells.index]
            timed = ~np.isnan(times)
            bad_cells.count(cells, ~timed, clock.problem, SKIPPED)
            batch, times = batch.take(timed), times[timed]
        if batch.length:
            yield bad_cells.blank_positions(batch, roles.position), times
