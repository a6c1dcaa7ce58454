"""Metrics of a version on a log, whole and by the values of a column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.spec import Side, Spec
from widerank.features.values import token
from widerank.repository.version import Version
from widerank.scratch import scratch_folder
from widerank_export.dataset.coverage import Coverage
from widerank_export.dataset.negatives import RELATIVE
from widerank_export.evaluation.heads import heads_to_read
from widerank_export.evaluation.negatives import needs_negatives, sampled_rows
from widerank_export.evaluation.predictions import PER_USER, Predictions
from widerank_export.evaluation.scoring import TimedBatch, score_rows
from widerank_export.evaluation.signals import (
    FrozenSignals,
    SignalSource,
    replay_file,
    times_of,
    untimed_notes,
)
from widerank_export.formats.cells import Cells, Integers, RawBatch
from widerank_export.formats.files import Source
from widerank_export.metrics import Metrics
from widerank_export.schema.config import DataConfig
from widerank_export.schema.groups import LIST_NUMBER
from widerank_export.schema.roles import Roles, find_roles
from widerank_export.schema.row_reader import RowReader

MOST_SLICES = 1000


@dataclass(frozen=True)
class Evaluation:
    heads: dict[str, Metrics]
    """For each head that the files have a column for."""
    head_slices: dict[str, dict[str, Metrics]]
    """By head, for each value of the column `by`, the commonest first. A missing value is ""."""
    notes: list[str]
    """What a reader of the metrics should know, a line each."""

    @property
    def metrics(self) -> Metrics:
        """The first head's."""
        return next(iter(self.heads.values()))

    @property
    def slices(self) -> dict[str, Metrics]:
        return next(iter(self.head_slices.values()))


def evaluate(
    version: Version,
    sources: Sequence[Source],
    *,
    label: str | None = None,
    positive: str | None = None,
    group: str | None = None,
    by: str | None = None,
    delay: float | None = None,
) -> Evaluation:
    """Columns are read as in training, unless they are named here.

    `label` and `positive` are as `heads_to_read` takes them. With `delay`, the signals are fed the
    file's own outcomes so many seconds late.
    """
    spec = version.encoder.spec
    heads = heads_to_read(spec, label, positive)
    label, positive = heads[0].name, heads[0].positive
    draws_negatives = needs_negatives(spec, sources, label, by)
    required = {"--label": None if draws_negatives else label, "--group": group, "--by": by}
    for source in sources:
        for option, name in required.items():
            if name:
                source.require(name, f"name the right column with {option}")
    group = LIST_NUMBER if draws_negatives else group or _found_group(sources[0], spec, label)
    reader, slicer = RowReader(version, heads, group), _Slicer()
    coverage = Coverage.of(version)
    ids = {side: name for side in Side if (name := spec.id_column(side))}
    roles = Roles(heads, ids, spec.time, spec.weight, None, reader.group)

    earliest_times: list[float] = []  # Of each batch, or NaN if it has no times.

    def labelled(reader: RowReader) -> Iterator[RawBatch]:
        return (
            sampled_rows(version, reader, sources)
            if draws_negatives
            else reader.labelled_rows(sources)
        )

    def batches() -> Iterator[TimedBatch]:
        for batch in labelled(reader):
            if by:
                slicer.add(batch[by])
            coverage.add(batch)
            times = times_of(batch, spec)
            earliest_times.append(np.nan if times is None else np.nanmin(times, initial=np.inf))
            yield batch, times

    with scratch_folder() as scratch:
        signals: SignalSource = FrozenSignals(version, hide_outcomes=True)
        if delay is not None:
            rows = labelled(RowReader(version, heads, group))
            signals = replay_file(version, rows, heads, delay, scratch)
        scored = score_rows(version, batches(), roles, signals)
    notes = [*reader.bad_cells.notes(), *coverage.check()]
    notes += untimed_notes(version) if np.isnan(earliest_times).any() else []
    notes += [RELATIVE.format(spec.negatives)] * draws_negatives
    logged = [label, *(head.name for head in heads if any(head.name in file for file in sources))]
    hidden = dict.fromkeys(PER_USER if delay is not None else ())
    metrics = {name: m | hidden for name, m in scored.head_metrics().items() if name in logged}
    if lacking := [head.name for head in heads if head.name not in logged]:
        notes.append(f"Not measured, since no file has the column: {', '.join(lacking)}.")
    if positive and metrics[label]["auc"] is None:
        raise InputError(
            f"{sources[0].path}: the rule {quoted(positive)} puts every row of {quoted(label)} in "
            "one class; give one that fits this file, such as --positive '=1'"
        )
    if scored.trained.any():
        notes.append(
            f"Version {version.number} trained on about {scored.trained.mean():.0%} of these rows, "
            "so it will do worse on new ones."
        )
    if version.signals and any(time <= version.signals.end for time in earliest_times):
        basis = "only on this file's earlier rows" if delay is not None else "on nothing"
        notes.append(
            f"The file overlaps the log of version {version.number}, whose signals have counted "
            f"its outcomes. So the signals of rows up to the end of that log are based {basis}."
        )
    slices = {name: slicer.metrics(scored.heads[name], hidden) if by else {} for name in metrics}
    return Evaluation(metrics, slices, notes)


def _found_group(source: Source, spec: Spec, label: str) -> str | None:
    """Training's column if the file has it, and otherwise the one that training would find."""
    if spec.group and spec.group in source:
        return spec.group
    item_id = spec.item_id if spec.item_id and spec.item_id in source else ""
    config = DataConfig(label=(label,), user_id="", item_id=item_id, time="", position="")
    return find_roles([source], [], next(source.batches()), config, None).group


class _Slicer:
    """Sorts a log's rows by their value in one column."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._rows: list[Integers] = []

    def add(self, cells: Cells) -> None:
        numbers = self._numbers
        of_texts = [numbers.setdefault(token(text) or "", len(numbers)) for text in cells.texts]
        if len(numbers) > MOST_SLICES:
            raise InputError(
                f"{cells.origin.path}: column {quoted(cells.origin.column)} has over "
                f"{MOST_SLICES:,} values; give --by a column with fewer"
            )
        self._rows.append(np.array(of_texts, np.int16)[cells.index])

    def metrics(self, predictions: Predictions, hidden: Metrics) -> dict[str, Metrics]:
        """`hidden` has None for each metric that would mislead."""
        numbers = np.concatenate(self._rows)
        ends = np.bincount(numbers, minlength=len(self._numbers)).cumsum()
        parts = np.split(np.argsort(numbers, kind="stable"), ends[:-1])
        slices = sorted(zip(self._numbers, parts, strict=True), key=lambda s: (-len(s[1]), s[0]))
        return {
            value: predictions.take(rows).known().metrics() | hidden
            for value, rows in slices
            if len(rows)
        }
