"""Where the signals of a file's rows come from, when a version scores them."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.contract import Array, Rows
from widerank.features.spec import Head, Side, Spec
from widerank.repository.version import Version
from widerank.signals.replay import Reader, Stream, replay
from widerank.signals.state import Values
from widerank.signals.subjects import SubjectReader, Subjects
from widerank_export.dataset.encoding import encode, write_derived
from widerank_export.dataset.signals.stored import StoredSignals
from widerank_export.evaluation.heads import in_version_order
from widerank_export.formats.cells import Doubles, Mask, RawBatch
from widerank_export.formats.times import Clock
from widerank_export.schema.added_columns import dataset_time
from widerank_export.schema.groups import column_keys
from widerank_export.schema.heads import read_outcomes
from widerank_export.schema.joined_time import with_joined_time

SignalSource = Callable[[RawBatch, Rows, Doubles | None], None]
"""Writes the signals into a batch's rows. It is called for each batch in turn, with its times."""


class ReplayBatch(NamedTuple):
    """A batch of rows to replay."""

    batch: RawBatch
    times: Doubles
    labels: Array
    """[rows, heads]. A row of NaN is no event."""
    scored: Mask
    """The rows that will be scored. The others only move the signals."""


class FrozenSignals:
    """What a server with no feedback has: the version's state. A row without a time is of now.

    Where a file has the signals as a server logged them, those are used.
    """

    def __init__(self, version: Version, *, hide_outcomes: bool) -> None:
        """With `hide_outcomes`, a row gets no counts if its own outcome may be among them."""
        self._version = version
        self._hide_outcomes = hide_outcomes

    def __call__(self, batch: RawBatch, rows: Rows, times: Doubles | None) -> None:
        state = self._version.signals
        if state is None or not batch.length:
            return
        now = np.full(batch.length, time.time())
        now = now if times is None else np.where(np.isnan(times), now, times)
        subjects = _subjects(self._version, batch, rows)
        values = state.values(subjects, now)
        if self._hide_outcomes and (early := now <= state.end).any():
            for name, blank in state.emptied().values(subjects.take(early), now[early]).items():
                values[name][early] = blank
        unlogged = {name: column for name, column in values.items() if name not in batch}
        write_derived(self._version.encoder, rows, unlogged)


def times_of(batch: RawBatch, spec: Spec) -> Doubles | None:
    """None if the file has no times that can be read, and NaN for a row that has none."""
    batch = with_joined_time(batch, spec.time)
    name = spec.time if spec.time in batch else dataset_time(batch.__contains__)
    if spec.time and name:
        cells = batch[name]
        # The file need not spell its times as the training log did. But if its own dates do not
        # show whether 03/04 is in March, it is taken to have that log's order.
        readings = [(spec.time_format, None), (None, None), (None, spec.month_first)]
        for time_format, month_first in dict.fromkeys(readings):
            with suppress(InputError):
                seconds = Clock([cells], time_format, month_first).try_seconds(cells)
                if not np.isnan(seconds).all():
                    return seconds[cells.index]
    return None


def untimed_notes(version: Version) -> list[str]:
    """What to say of a file for which `times_of` gives None."""
    if not (version.signals or version.encoder.ages):
        return []
    return [f"No times in {quoted(version.encoder.spec.time)}, so ages and signals are as of now."]


def replay_file(
    version: Version,
    batches: Iterable[RawBatch],
    heads: Sequence[Head],
    delay: float,
    scratch: Path,
) -> SignalSource:
    """`replayed_signals` for a file. A row without a label is scored, but is no event."""
    spec = version.encoder.spec
    if version.signals is None:
        raise InputError(f"version {version.number} has no signals to replay; leave out --replay")

    def happened(batch: RawBatch) -> ReplayBatch:
        times = times_of(batch, spec)
        lacking = [head.name for head in heads if head.name not in batch]
        if lacking or times is None or np.isnan(times).any():
            label = quoted(lacking[0] if lacking else heads[0].name)
            needed = f"the label {label}, and a time in {quoted(spec.time)} for every row"
            raise InputError(f"--replay needs {needed}")
        known = in_version_order(version, heads, read_outcomes(batch, heads))
        return ReplayBatch(batch, times, known, np.ones(batch.length, np.bool_))

    return replayed_signals(version, (happened(b) for b in batches if b.length), delay, scratch)


def replayed_signals(
    version: Version, log: Iterable[ReplayBatch], delay: float, scratch: Path
) -> SignalSource:
    """What a server has if it is sent the log's own outcomes `delay` seconds late."""
    assert version.signals
    state = version.signals.copy()
    parts = [
        (
            part.times,
            _subjects(version, part.batch),
            state.definition.counts(part.labels).T,
            part.scored,
        )
        for part in log
    ]
    subjects = Subjects.concatenate([part[1] for part in parts])
    times, counts, scored = (np.concatenate([part[at] for part in parts]) for at in (0, 2, 3))
    order = np.argsort(times, kind="stable")

    def stream(rows: Array) -> Stream:
        return Stream(
            times[rows], lambda at: subjects.take(rows[at]), lambda at: counts[rows[at]].T
        )

    wanted = order[scored[order]]
    places = (scored.cumsum() - 1)[wanted]
    stored = StoredSignals(scratch / "signals", version.encoder.spec.derived, len(wanted))
    reader = Reader(stream(wanted), delay, lambda at, values: stored.write(places[at], values))
    replay(state, [stream(order)], [reader])
    return stored_signals(version, stored.read, np.arange(len(wanted)))


def stored_signals(
    version: Version, read: Callable[[Array], Values], places: Array
) -> SignalSource:
    """Signals that are stored already. `places` says where each row's are, batch after batch."""
    done = 0

    def write(batch: RawBatch, rows: Rows, _: Doubles | None) -> None:
        nonlocal done
        write_derived(version.encoder, rows, read(places[done : done + batch.length]))
        done += batch.length

    return write


def _subjects(version: Version, batch: RawBatch, rows: Rows | None = None) -> Subjects:
    assert version.signals
    encoder = version.encoder
    rows = rows or encode(batch, encoder, version.tables)[0]
    users, items = (
        column_keys(batch, name) for name in (encoder.spec.user_id, encoder.spec.item_id)
    )
    return SubjectReader(version.signals.definition, encoder).read(users, items, rows.on(Side.ITEM))
