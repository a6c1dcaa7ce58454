"""Replays a log, so that each row gets the signals that a server would have had."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from widerank.errors import InputError
from widerank.features.contract import FLOATS, Array
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.repository.version import Version
from widerank.signals.counters import COUNTS, Counters
from widerank.signals.definition import LAG, POSITIVES, Definition, counter_name
from widerank.signals.keyed_rows import KeyedRows
from widerank.signals.replay import LIVE_DELAY, Reader, Stream, replay
from widerank.signals.state import State
from widerank.signals.subjects import SubjectReader, Subjects
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.renumbering import renumbering
from widerank_export.dataset.signals.candidates import HISTORY, candidates, named, positive_shares
from widerank_export.dataset.signals.selection import SignalRows, helpful
from widerank_export.dataset.signals.stored import StoredSignals
from widerank_export.schema.config import DataConfig

_LIVE_SHARE = 0.6
_LATE_DELAYS = 8
_SHORTEST_LATE_DELAY = 600
_UNREPORTED_SHARE = 0.05
_SAMPLED_ROWS = 60_000
_LEAST_HISTORY_USE = 0.25
_MOST_PAIRS = 2_000_000  # More would push out the keys of the counters that do help.


@dataclass(frozen=True)
class Derived:
    encoder: Encoder
    signals: State
    """As of the end of the log."""
    train: Examples
    valid: Examples
    """With live feedback."""
    without_feedback: Examples
    """The validation rows again, with the signals as they stood before the first of them."""
    feedback_delay: float
    """Seconds by which live feedback was taken to be late."""


def derive(
    train: Examples,
    valid: Examples,
    config: DataConfig,
    folder: Path,
    previous: Version | None,
    live: Version | None,
) -> Derived | None:
    """None if no signal helps. A warm start keeps the signals of `previous`, and their state."""
    encoder = train.layout.encoder
    added = named(encoder, config.add_signals, "add_signals")
    forbidden = named(encoder, config.forbid_signals, "forbid_signals")
    if previous:
        inherited = {HISTORY if name == POSITIVES else name for name in previous.encoder.derived}
        if changed := sorted(added - inherited | forbidden & inherited):
            raise InputError(
                f"a warm start cannot add or drop {', '.join(changed)}; train without --warm-start"
            )
        if not previous.signals:
            return None
        carried = _with_heads(_carried(previous, encoder), train)
        return _replayed(carried, train, valid, folder, _warm_start_delay(train))
    definition = _only(candidates(encoder, train, valid, added), lambda name: name not in forbidden)
    tried = _replayed(State.empty(definition, encoder.spec), train, valid, folder, LIVE_DELAY)
    kept = helpful(
        _sample(tried, tried.train),
        _sample(tried, tried.valid),
        {LAG, *added} & {*tried.encoder.derived},
    )
    kept |= added | ({HISTORY} if _history_is_used(tried) else set())
    # The rule `not seen` reads this counter, so it is kept even if the model gains nothing by it.
    is_cheap = _has_any(_only(definition, kept.__contains__)) and len(train) <= _MOST_PAIRS
    if is_cheap or (live and _pair_counter(live.encoder) in live.encoder.derived):
        kept.add(_pair_counter(encoder))
    definition = _only(definition, kept.__contains__)
    if not _has_any(definition):
        return None
    # Replay again, since the dropped counters' keys cannot be picked out of the tried state.
    state = State.empty(definition, encoder.spec)
    replay(state, [_stream(definition, examples) for examples in (train, valid)], [])
    return _with_signals(state, LIVE_DELAY, tried.train, tried.valid, tried.without_feedback)


def _warm_start_delay(train: Examples) -> float:
    """The usual delay, or in a short burst of traffic the time that 5% of the rows take to come.

    With a delay as long as the burst, no row would see its outcomes in the counters. The weights
    would then learn a rise in clicks, and in serving the counters would add that rise again.
    """
    assert train.times is not None
    rows = math.ceil(len(train) * _UNREPORTED_SHARE)
    starts = np.arange(0, len(train) - rows, len(train) // _SAMPLED_ROWS + 1)
    spans = train.times[starts + rows] - train.times[starts]
    spans = spans[spans > 0]  # Rows that share a coarse time, such as a date, are no burst.
    return min(LIVE_DELAY, float(np.median(spans))) if len(spans) else LIVE_DELAY


def _pair_counter(encoder: Encoder) -> str:
    return counter_name((encoder.spec.user_id or "", encoder.spec.item_id or ""))


def _has_any(definition: Definition) -> bool:
    return bool(definition.counters or definition.history or definition.cycles)


def _carried(previous: Version, encoder: Encoder) -> State:
    assert previous.signals
    state, item_id = previous.signals.copy(), encoder.spec.item_id or ""
    state.histories.renumber(renumbering(previous.encoder.fields[item_id], encoder.fields[item_id]))
    return state


def _with_heads(state: State, train: Examples) -> State:
    """Changes `state`. For a head that it has not counted, every key starts at the usual rate."""
    definition, table = state.definition, state.counters.table
    if added := positive_shares(train)[len(definition.rates) :]:
        rows = table.rows[1 : table.used]
        shown = rows[:, COUNTS][:, : len(definition.half_lives)]
        rows = np.hstack([rows, *(shown * rate for rate in added)])
        state.definition = msgspec.structs.replace(definition, rates=(*definition.rates, *added))
        owners = None if table.owners is None else table.owners[1 : table.used]
        table = KeyedRows.of(table.keys[1 : table.used], rows, owners=owners)
        state.counters = Counters(definition.half_lives, table)
    return state


def _only(definition: Definition, is_kept: Callable[[str], bool]) -> Definition:
    return msgspec.structs.replace(
        definition,
        counters=tuple(keys for keys in definition.counters if is_kept(counter_name(keys))),
        cycles=tuple(filter(is_kept, definition.cycles)),
        history=definition.history if is_kept(HISTORY) else 0,
    )


def _replayed(
    state: State, train: Examples, valid: Examples, folder: Path, live_delay: float
) -> Derived:
    definition = state.definition
    features = definition.features(train.layout.encoder.spec)
    training, validation = (_stream(definition, examples) for examples in (train, valid))
    mixed = StoredSignals(folder / "signals-train", features, len(train))
    live = StoredSignals(folder / "signals-live", features, len(valid))
    frozen = StoredSignals(folder / "signals-frozen", features, len(valid))
    delays = _delays(definition, live_delay)
    readers = [
        Reader(validation, live_delay, live.write),
        Reader(validation, live_delay, frozen.write, known_until=float(validation.times[0])),
        *(Reader(training, delay, mixed.write, chosen) for delay, chosen in delays),
    ]
    replay(state, [training, validation], readers)
    stored = ((train, mixed), (valid, live), (valid, frozen))
    return _with_signals(
        state, live_delay, *(replace(rows, signals=file.read) for rows, file in stored)
    )


def _delays(
    definition: Definition, live_delay: float
) -> list[tuple[float, Callable[[Array], Array]]]:
    """How late each training row's feedback is: a delay, and which rows have it.

    A model that has only seen fresh counters is worse than one with none when they lag. The delay
    is drawn by the row's time, so that the rows of one list share it.
    """
    late = np.geomspace(_SHORTEST_LATE_DELAY, definition.horizon, _LATE_DELAYS)
    edges = np.linspace(_LIVE_SHARE, 1, _LATE_DELAYS + 1)[:-1]

    def having(level: int) -> Callable[[Array], Array]:
        def chosen(times: Array) -> Array:
            bits = times.view(np.uint64)
            draws = (bits ^ bits >> 29) * np.uint64(0x9E3779B97F4A7C15) / 2.0**64
            return np.asarray(edges.searchsorted(draws) == level)

        return chosen

    return [(delay, having(level)) for level, delay in enumerate([live_delay, *late.tolist()])]


def _stream(definition: Definition, examples: Examples) -> Stream:
    assert examples.times is not None
    reader, tables = SubjectReader(definition, examples.layout.encoder), examples.layout.tables
    hashes = {side: table.ids.hashes() for side, table in tables.items()}

    def keys(side: Side, table_rows: Array | None, rows: Array) -> Array:
        return (
            np.zeros(len(rows), np.uint64) if table_rows is None else hashes[side][table_rows[rows]]
        )

    def subjects(rows: Array) -> Subjects:
        users, items = keys(Side.USER, examples.users, rows), keys(Side.ITEM, examples.items, rows)
        return reader.read(users, items, examples.rows(rows).on(Side.ITEM))

    return Stream(examples.times, subjects, lambda rows: definition.counts(examples.outcomes(rows)))


def _with_signals(
    state: State, live_delay: float, train: Examples, valid: Examples, frozen: Examples
) -> Derived:
    plain = train.layout.encoder
    spec = msgspec.structs.replace(plain.spec, derived=state.definition.features(plain.spec))
    encoder = Encoder(spec, plain.vocabularies)
    layout = train.layout.of(encoder)
    train, valid, frozen = (replace(rows, layout=layout) for rows in (train, valid, frozen))
    return Derived(encoder, state, train, valid, frozen, live_delay)


def _sample(derived: Derived, examples: Examples) -> SignalRows:
    index = np.arange(0, len(examples), len(examples) // _SAMPLED_ROWS + 1)
    rows = examples.rows(index)
    floats = {
        name: field.of(rows)
        for name, field in derived.encoder.derived.items()
        if field.codec.encoding == FLOATS
    }
    log_q = np.zeros(len(index), np.float32) if examples.log_q is None else examples.log_q[index]
    return SignalRows(floats, examples.classes(index), log_q)


def _history_is_used(derived: Derived) -> bool:
    """Attention needs embeddings for the candidate and for the history, which new items lack."""
    encoder = derived.encoder
    if POSITIVES not in encoder.derived:
        return False
    rows = derived.valid.rows(
        np.arange(0, len(derived.valid), len(derived.valid) // _SAMPLED_ROWS + 1)
    )
    fields = encoder.derived[POSITIVES], encoder.fields[encoder.spec.item_id or ""]
    known = [field.of(rows)[:, 0] >= FIRST_KNOWN for field in fields]
    return bool(np.logical_and(*known).mean() >= _LEAST_HISTORY_USE)
