"""Signals against a slow, obvious implementation, and the replay against live feedback."""

import math

import numpy as np
import pytest

from widerank.features.spec import Spec
from widerank.signals import counters, replay
from widerank.signals.definition import LAG, POSITIVES, SKIPS, Definition
from widerank.signals.keyed_rows import KeyedRows
from widerank.signals.replay import Reader, Stream
from widerank.signals.state import CLOCK_EVENTS, Events, State
from widerank.signals.subjects import Subjects, id_keys

START = 1_750_000_000
SPEC = Spec((), "click", "user", "item")
DEFINITION = Definition(
    counters=(("item",), ("user",), ("user", "item")),
    half_lives=(600, 7200),
    rates=(0.3,),
    history=4,
    horizon=20_000,
    origin=START - 86_400,
)


class Log:
    """Rows in time order, with many at one instant, and some without a user."""

    def __init__(self, rows=400, seed=0):
        draw = np.random.default_rng(seed)
        self.times = START + np.sort(draw.integers(0, 100, rows)) * 90.0
        self.users, self.items = draw.integers(0, 7, rows), draw.integers(2, 14, rows)
        self.labels = (draw.random(rows) < 0.3).astype(float)

    def subjects(self, rows):
        users = id_keys([user or None for user in self.users[rows].tolist()])
        keys = {"user": users, "item": id_keys(self.items[rows].tolist())}
        return Subjects(keys, self.items[rows].astype(np.int32))

    def counts(self, rows):
        return DEFINITION.counts(self.labels[rows, None])

    def events(self, rows):
        return Events(self.times[rows], self.subjects(rows), self.counts(rows))

    def replayed(self, delay, state=None, **options):
        stream, found = Stream(self.times, self.subjects, self.counts), {}

        def take(rows, values):
            for place, row in enumerate(rows.tolist()):
                found[row] = {name: column[place].tolist() for name, column in values.items()}

        state = state or State.empty(DEFINITION, SPEC)
        replay.replay(state, [stream], [Reader(stream, delay, take, **options)])
        return [found[row] for row in range(len(self.times))]


def duration(seconds):
    return 2 * math.log1p(min(seconds, DEFINITION.horizon) / 60) / math.log1p(20_000 / 60)


def expected(log, row, known_until):
    seen, now = np.flatnonzero(log.times < known_until), log.times[row]
    clock = log.times[seen[-CLOCK_EVENTS]] if len(seen) >= CLOCK_EVENTS else -math.inf
    of_user = seen[(log.users[seen] == log.users[row]) & (log.users[row] > 0)]
    of_item = seen[log.items[seen] == log.items[row]]

    def counter(rows):
        if not len(rows):
            return [0] * 6
        times, volumes, rates = log.times[rows], [], []
        for half_life in DEFINITION.half_lives:
            weights = 0.5 ** ((max(clock, times[-1]) - times) / half_life)
            shown, clicks = weights.sum(), weights @ log.labels[rows]
            volumes.append(0.3 * math.log1p(shown))
            rates.append(math.log((1 + clicks) / (1 + (shown - clicks) * 0.3 / 0.7)))
        return [*volumes, *rates, 2 - duration(now - times[-1]), duration(now - times[0])]

    def latest(rows):
        return [
            item for _, item in sorted(zip(log.times[rows], log.items[rows], strict=True))[::-1][:4]
        ]

    positives = latest(of_user[log.labels[of_user] > 0])
    skips = [item for item in latest(of_user) if item not in positives]
    return {
        LAG: [duration(now - clock)],
        "signal:item": counter(of_item),
        "signal:user": counter(of_user),
        "signal:user*item": counter(np.intersect1d(of_user, of_item)),
        POSITIVES: (positives + [0] * 4)[:4],
        SKIPS: (skips + [0] * 4)[:4],
    }


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert found[name] == pytest.approx(values, abs=0.0101), name


@pytest.mark.parametrize(("delay", "chunk"), [(60, 1 << 15), (60, 7), (1000, 50), (1e6, 50)])
def test_a_row_sees_exactly_the_events_that_are_old_enough(monkeypatch, delay, chunk):
    monkeypatch.setattr(replay, "_CHUNK", chunk)
    log = Log()
    for row, found in enumerate(log.replayed(delay)):
        assert_same(found, expected(log, row, log.times[row] - delay))


def test_when_feedback_stops_the_counts_stand_still_and_the_lag_grows(monkeypatch):
    monkeypatch.setattr(replay, "_CHUNK", 30)
    log = Log()
    stop = log.times[200]
    for row, found in enumerate(log.replayed(60, known_until=stop)):
        assert_same(found, expected(log, row, min(stop, log.times[row] - 60)))


@pytest.mark.parametrize("seed", range(3))
def test_live_events_in_any_order_give_what_the_replay_gives(tmp_path, seed):
    log, draw = Log(seed=seed), np.random.default_rng(seed)
    stored = State.empty(DEFINITION, SPEC)
    stored.add(log.events(np.arange(100)))
    stored.save(tmp_path)
    state = State.open(DEFINITION, SPEC, tmp_path).copy()
    known = int(log.times.searchsorted(log.times[-1] - 60))
    for rows in np.array_split(draw.permutation(np.arange(100, known)), 9):
        state.add(log.events(rows))

    last = np.array([len(log.times) - 1])
    values = state.values(log.subjects(last), log.times[last])
    assert_same({name: row[0].tolist() for name, row in values.items()}, log.replayed(60)[-1])


def test_a_state_that_has_seen_a_rows_outcome_is_not_used_for_it_or_counted_twice():
    log, state = Log(), State.empty(DEFINITION, SPEC)
    state.add(log.events(np.flatnonzero(log.times <= log.times[250])))
    overlap = log.times <= state.end + 60
    for row, found in enumerate(log.replayed(60, state)):
        if log.times[row] <= log.times[250] or not overlap[row]:
            assert_same(found, expected(log, row, log.times[row] - 60))


def test_the_oldest_keys_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr(counters, "MOST_KEYS", 2048)
    counted = counters.Counters([1e9], counters.Counters.empty_table(1, 1))
    keys = id_keys(list(range(10_000)))
    for start in range(0, len(keys), 100):
        times = np.full(100, 1 + start, np.float32)
        counted.add(keys[start : start + 100], times, np.ones((1, 100), np.float32))

    assert len(counted.table.keys) == 2048
    counts = counted.rows(keys)[2]
    assert counts[-1500:].all()
    assert not counts[:7000].any()


def test_keys_that_have_long_been_silent_expire():
    log, state = Log(), State.empty(DEFINITION, SPEC)
    state.add(log.events(np.arange(300)))
    later = log.events(np.flatnonzero(log.users == 1).repeat(2))
    state.add(later._replace(times=later.times + 86_400))
    state.expire()
    assert state.histories.table.used == 1 + 2
    assert state.counters.table.used == 1 + 1 + 2 * len(set(later.subjects.items))


def test_a_table_finds_keys_that_all_start_from_its_last_slot():
    keys = np.uint64(2**64 - 1) - np.arange(50, dtype=np.uint64)
    table = KeyedRows.of(keys[:40], np.arange(1, 41)[:, None])
    assert table.rows[table.find(keys), 0].tolist() == [*range(1, 41), *[0] * 10]
