"""The rows that can be trained or judged on: those with a label, a weight and a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from widerank.errors import InputError
from widerank_export.formats.cells import Cells, Doubles, Mask, RawBatch
from widerank_export.formats.times import Clock
from widerank_export.schema.bad_cells import BAD_SHARE, SKIPPED, BadCells, replace_texts
from widerank_export.schema.config import DataConfig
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


class Outcomes:
    """Keeps the rows whose label and weight can be read. Call `check` after the last batch."""

    def __init__(
        self,
        label: str,
        positive: str | None,
        weight: str | None,
        all_labels: Callable[[], Iterable[Cells]],
        bad_cells: BadCells,
    ) -> None:
        """`all_labels` reads the whole label column. It is called only if some label is empty."""
        self._label = label
        self._positive = positive
        self._weight = weight
        self._all_labels = all_labels
        self._bad_cells = bad_cells
        self._positives = 0
        self._bad_labels = 0
        self._counts = 0
        """Bad labels that are numbers above 0."""
        self._error: InputError | None = None

    @cached_property
    def _empty_is_negative(self) -> bool:
        return only_positives(self._all_labels(), self._positive)

    def usable_rows(self, batch: RawBatch) -> RawBatch:
        cells = batch[self._label]
        labels = parse_labels(cells, self._positive)
        negative = labels.empty & (labels.empty.any() and self._empty_is_negative)
        outcome = "have no label and are read as negative, since all the others are positive"
        self._bad_cells.count(cells, negative[cells.index], EMPTY_LABEL, outcome, share=1)
        batch = replace_texts(batch, cells, negative, EMPTY_NEGATIVE)

        skipped = (labels.bad | labels.empty & ~negative)[cells.index]
        problem = EMPTY_LABEL if labels.empty[cells.index[skipped.argmax()]] else labels.problem
        self._bad_cells.count(cells, skipped, problem, SKIPPED)
        self._positives += int(labels.positive[cells.index].sum())
        if labels.bad.any():
            self._count_bad_labels(cells, labels.bad, labels.problem)

        if self._weight and self._weight in batch:
            weights = batch[self._weight]
            unweighed = parse_weights(weights)[1][weights.index]
            self._bad_cells.count(weights, unweighed, BAD_WEIGHT, SKIPPED)
            skipped |= unweighed
        return batch.take(~skipped)

    def _count_bad_labels(self, cells: Cells, bad: Mask, problem: str) -> None:
        self._error = self._error or cells.error(bad, problem)
        self._bad_labels += int(bad[cells.index].sum())
        self._counts += int((bad & (cells.try_numbers()[0] > 0))[cells.index].sum())

    def check(self) -> None:
        """Where clicks are rare, labels such as `2` or `click` can be under 1% of the rows and yet
        be much of what there is to learn from. They need a rule, and are not skipped."""
        self._bad_cells.check()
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


def timed_rows(
    batches: list[RawBatch],
    roles: Roles,
    outcomes: Outcomes,
    config: DataConfig,
    bad_cells: BadCells,
) -> Iterator[tuple[RawBatch, Doubles | None]]:
    """One file's rows that have a label, a weight and a time, with their times."""
    time = roles.time if batches and roles.time in batches[0] else None
    clock = Clock((batch[time] for batch in batches if time), config.time_format)
    for batch in map(outcomes.usable_rows, batches):
        times = None
        if time and batch.length:
            cells = batch[time]
            times = clock.try_seconds(cells)[cells.index]
            timed = ~np.isnan(times)
            bad_cells.count(cells, ~timed, clock.problem, SKIPPED)
            batch, times = batch.take(timed), times[timed]
        if batch.length:
            yield bad_cells.blank_positions(batch, roles.position), times
