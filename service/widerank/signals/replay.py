"""Gives each row of a log the signals that a server would have had, in one pass in time order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from widerank.features.contract import Array
from widerank.signals.state import Events, State, Values
from widerank.signals.subjects import Subjects

LIVE_DELAY = 60.0
"""Seconds by which live feedback is taken to be late."""

_CHUNK = 1 << 15


@dataclass(frozen=True)
class Stream:
    """Rows in time order, of which only a chunk at a time need be in memory."""

    times: Array
    subjects: Callable[[Array], Subjects]
    counts: Callable[[Array], Array]
    """The rows at some places, as `Events.counts`. A column of zeros is no event."""


@dataclass(frozen=True)
class Reader:
    """Asks for the signals of a stream's rows, as they stood `delay` seconds before each."""

    stream: Stream
    delay: float
    take: Callable[[Array, Values], None]
    """Is given some rows' places, and their signals."""
    chosen: Callable[[Array], Array] | None = None
    """By their times, which rows it wants; by default all."""
    known_until: float = np.inf
    """No row sees an event of this time or later."""


def replay(state: State, streams: Sequence[Stream], readers: Sequence[Reader]) -> None:
    """Add the streams' events to `state`, except those that it has already, and serve the readers.

    A row sees only events that are older than it, so never its own outcome. If the state already
    has events as late as a row, that row's signals come from the streams alone.
    """
    done = [int(reader.stream.times.searchsorted(state.end, "right")) for reader in readers]
    if any(done):
        early = [replace(reader, stream=_until(reader.stream, state.end)) for reader in readers]
        _replay(
            state.emptied(),
            [_until(stream, state.end) for stream in streams],
            early,
            [0] * len(done),
        )
    _replay(state, streams, readers, done)


def _until(stream: Stream, time: float) -> Stream:
    return replace(stream, times=stream.times[: stream.times.searchsorted(time, "right")])


def _replay(
    state: State, streams: Sequence[Stream], readers: Sequence[Reader], done: list[int]
) -> None:
    """`done` counts the rows that each reader has been through."""
    for events, until in _chunks(streams, after=state.end):
        values = cache(partial(state.as_of, events))
        for number, reader in enumerate(readers):
            times = reader.stream.times
            stop = int(times.searchsorted(until + reader.delay, "right"))
            stop = len(times) if until >= reader.known_until else stop
            for start in range(done[number], stop, _CHUNK):
                rows = np.arange(start, min(start + _CHUNK, stop))
                rows = rows[reader.chosen(times[rows])] if reader.chosen else rows
                if len(rows):
                    now = times[rows]
                    known_until = np.minimum(now - reader.delay, reader.known_until)
                    reader.take(rows, values()(reader.stream.subjects(rows), now, known_until))
            done[number] = max(stop, done[number])
        state.add(events)


def _chunks(streams: Sequence[Stream], after: float) -> Iterator[tuple[Events, float]]:
    """The streams merged, each chunk with the time of the next event. There is always one."""
    starts = [int(stream.times.searchsorted(after, "right")) for stream in streams]
    until = -np.inf
    while until < np.inf:
        last = min(
            _time_at(stream, start + _CHUNK) for stream, start in zip(streams, starts, strict=True)
        )
        parts = []
        for number, (stream, start) in enumerate(zip(streams, starts, strict=True)):
            starts[number] = min(start + _CHUNK, int(stream.times.searchsorted(last, "right")))
            rows = np.arange(start, starts[number])
            parts.append(Events(stream.times[rows], stream.subjects(rows), stream.counts(rows)))
        times, subjects, counts = zip(*parts, strict=True)
        merged = Events(np.concatenate(times), Subjects.concatenate(subjects), np.hstack(counts))
        order = np.argsort(merged.times, kind="stable")
        until = min(_time_at(stream, start) for stream, start in zip(streams, starts, strict=True))
        yield merged.take(order[merged.counts[:, order].any(0)]), until


def _time_at(stream: Stream, row: int) -> float:
    return float(stream.times[row]) if row < len(stream.times) else np.inf
