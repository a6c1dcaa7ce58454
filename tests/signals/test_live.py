"""From feedback as clients send it to the state that requests read."""

import numpy as np
import pytest

from widerank.errors import RequestError
from widerank.features.contract import Contract
from widerank.features.spec import Spec
from widerank.serving.feedback import Feedback, Heads, prepared
from widerank.signals import admission
from widerank.signals.definition import Definition
from widerank.signals.live import LiveState, Problem
from widerank.signals.state import Events, State
from widerank.signals.subjects import Subjects, id_keys

END = 1_800_000_000.0
NOW = END + 6000
SPEC = Spec((), "click", "user", "item")


def subjects(users, items):
    return Subjects({"user": users, "item": items}, np.zeros(len(users), np.int32))


class Worker:
    """A version whose log had 50 impressions of `old`, and a tenth of clicks."""

    def __init__(self, heads=("click",), others=(), rate=0.1, counts_shown=True):
        definition = Definition(
            counters=(("item",),),
            half_lives=(1e9,),
            rates=(rate,) * len(heads),
            counts_shown=counts_shown,
            horizon=1e5,
            origin=END - 1e5,
        )
        self.stored = State.empty(definition, SPEC)
        counts = np.zeros((1 + len(heads), 50), np.float32)
        counts[0] = 1
        old = subjects(id_keys(range(50)), id_keys(["old"] * 50))
        self.stored.add(Events(np.full(50, END), old, counts))
        self.live = LiveState(self.stored, heads, subjects)
        self.heads = Heads(Contract((), heads), [Contract((), names) for names in others])

    def batch(self, events, now=NOW):
        return prepared(
            [Feedback(**event) for event in events], range(len(events)), self.heads, now
        )[1]

    def send(self, events, now=NOW):
        self.live.add([self.batch(events, now)])

    def counts(self, item):
        """Impressions, and each head's positives, as requests see them."""
        counters = self.live.state.counters
        keys = self.stored._keys(("item",), subjects(id_keys([0]), id_keys([item])))
        return counters.rows(keys)[2:, 0].round().tolist()

    def problems(self, now=NOW):
        return set(self.live.problems(now))


def crowd(event, count, item=None, **fields):
    return [
        {"user": f"u{number}", "id": item or f"i{number % 40}", "event": event} | fields
        for number in range(count)
    ]


@pytest.mark.parametrize(
    ("first", "again", "pause", "clicks"),
    [
        ({"request_id": "r"}, {"request_id": "r"}, 5000, 1),
        ({"request_id": "r"}, {"request_id": "s"}, 0, 2),
        ({"time": END + 1}, {"time": END + 1}, 5000, 1),
        ({"time": END + 1}, {"time": END + 2}, 0, 2),
        ({}, {}, 5, 1),
        ({}, {}, 600, 2),
        ({"user": 7}, {"user": "7.0", "event": "Click"}, 0, 1),
        ({"user": None}, {"user": None}, 0, 2),
        ({"user": None, "time": END + 1}, {"user": None, "time": END + 1}, 5, 1),
    ],
)
def test_a_repeat_counts_once(first, again, pause, clicks):
    worker, click = Worker(), {"user": "u", "id": "a"}
    worker.send([click | first])
    worker.send([click | again], NOW + pause)

    assert worker.counts("a") == [0, clicks]


def test_a_label_is_an_impression_and_its_outcome():
    worker = Worker(rate=0.6)
    worker.send([{"user": user, "id": "a", "label": int(user % 10 < 7)} for user in range(1000)])
    worker.send([{"user": user, "id": "a", "event": "shown"} for user in range(5)])

    assert (worker.counts("a"), worker.problems()) == ([1000, 700], set())


def test_what_the_version_has_already_is_not_counted_again():
    worker = Worker()
    worker.send(crowd("shown", 50, "old", time=END))
    assert (worker.live.state, worker.problems()) == (worker.stored, {Problem.LATE})

    worker.send(crowd("shown", 5, "old"))
    assert (worker.counts("old"), worker.problems()) == ([55, 0], set())


def test_times_ahead_of_the_servers_do_not_move_the_clock():
    times = [NOW + 50, NOW + 1e9, 1e300, 1000 * (END - 1e8)]
    events = Worker().batch([{"user": "u", "id": "a", "time": time} for time in times]).array()

    assert events["time"][:3].max() <= NOW
    assert events["time"][3] == END - 1e8


def test_one_user_cannot_flood_the_counters_but_a_crowd_without_ids_counts():
    worker = Worker()
    worker.send(crowd("shown", 5000))
    worker.send([{"user": "bot", "id": "a", "request_id": str(number)} for number in range(900)])
    worker.send([{"user": "bot", "id": number} for number in range(900)])
    worker.send([{"user": None, "id": "b"}] * 300)

    assert (worker.counts("a"), worker.counts("b")) == ([0, 3], [0, 300])
    assert sum(worker.counts(number)[1] for number in range(900)) == 200 - 3
    assert (worker.problems(), worker.problems(NOW + 700)) == ({Problem.BURST}, set())


def test_workers_agree_however_they_read_the_log():
    draw = np.random.default_rng(0)
    one, other = Worker(), Worker()
    events = [
        {"user": user, "id": item, "event": "click" if click < 1 else "shown", "time": END + time}
        for user, item, click, time in draw.integers([3, 20, 4, 900], size=(6000, 4)).tolist()
    ]
    one.send(events)
    for start in range(0, len(events), 77):
        other.send(events[start : start + 77])

    assert 1000 < one.live.events == other.live.events < 3000
    assert [one.counts(item) for item in range(20)] == [other.counts(item) for item in range(20)]


def test_the_table_of_repeats_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(admission, "_GENERATION", 150)
    worker = Worker()
    for item in ("a", "b", "c", "b", "d", "a"):
        worker.send(crowd("shown", 60, item, request_id="r"))

    assert (worker.counts("a"), worker.counts("b")) == ([120, 0], [60, 0])


@pytest.mark.parametrize(
    "events",
    [crowd("click", 200), crowd("shown", 2000), crowd(None, 200, label=1)],
    ids=["clicks", "shown", "labels of 1"],
)
def test_one_sided_feedback_is_not_used_until_its_other_side_comes(events):
    worker = Worker()
    worker.send(events)
    assert (worker.live.state, worker.problems()) == (worker.stored, {Problem.ONE_SIDED})

    worker.send(crowd("shown", 2000) + crowd("click", 200), NOW + 5)
    assert (worker.counts("i0"), worker.problems()) == ([50, 5], set())


@pytest.mark.parametrize("kept", ["shown", "click"])
def test_feedback_that_turns_one_sided_is_noticed_within_minutes(kept):
    worker, sizes, noticed = Worker(), {"shown": 300, "click": 30}, []
    for minute in range(135):
        now = NOW + 60 * minute
        for event in sizes if minute < 120 else [kept]:
            worker.send(crowd(event, sizes[event], user=None), now)
        noticed.append(Problem.ONE_SIDED in worker.problems(now))

    assert 120 < noticed.index(True) <= 131
    assert noticed[-1]


@pytest.mark.parametrize(("event", "count"), [("shown", 100), ("click", 10)])
def test_thin_traffic_is_judged_over_many_days(event, count):
    worker, found = Worker(), []
    for day in range(40):
        now = NOW + 86_400 * day
        worker.send(crowd(event, count), now)
        found.append(Problem.ONE_SIDED in worker.problems(now))

    assert all(found[7:])


def test_a_trending_item_is_not_one_sided():
    worker = Worker(rate=0.01)
    worker.send(crowd("shown", 5000, "hit") + crowd("click", 5000, "hit"))

    assert (worker.counts("hit"), worker.problems()) == ([5000, 5000], set())


def test_hourly_uploads_of_each_kind_are_not_one_sided():
    worker, found = Worker(), []
    for hour in range(6):
        for event, count, delay in (("shown", 3000, 0), ("click", 300, 1500)):
            now = NOW + 3600 * hour + delay
            worker.send(crowd(event, count), now)
            found.append(worker.problems(now + 1200))

    assert found[2:] == [set()] * 10


def test_a_log_of_only_positives_needs_no_impressions():
    worker = Worker(counts_shown=False)
    worker.send(crowd("click", 500, "a") + crowd("shown", 5, "a"))

    assert (worker.counts("a"), worker.problems()) == ([0, 500], set())


def test_feedback_that_is_absent_late_or_stopped_is_reported():
    worker = Worker()
    assert worker.problems() == {Problem.ABSENT}
    worker.send(crowd("shown", 5, time=NOW - 3600))
    assert worker.problems() == {Problem.LATE}
    worker.send(crowd("shown", 5))
    assert (worker.problems(NOW + 60), worker.problems(NOW + 1000)) == (set(), {Problem.STOPPED})


def test_each_version_counts_the_heads_that_it_has():
    sender = Worker(("click", "like"), others=[("buy",)])
    batch = sender.batch(crowd(None, 1, "a") + crowd("like", 2, "a") + crowd("buy", 4, "a"))

    expected = {("click",): [1], ("like", "click"): [2, 1], ("buy",): [4], ("label",): [1]}
    for heads, counts in expected.items():
        worker = Worker(heads)
        worker.live.add([batch])
        assert worker.counts("a") == [0, *counts], heads


def test_a_value_for_a_head_that_is_no_amount_is_refused():
    worker = Worker(("click",))
    with pytest.raises(RequestError, match=r"\[0\].value: 'click' is no amount"):
        worker.send([{"user": "u", "id": "a", "event": "click", "value": 30}])


def test_clients_keep_their_event_name_after_a_retrain_on_the_servers_logs():
    worker = Worker(("label",), others=[("click",)])
    worker.send(crowd("click", 3, "a"))

    assert worker.counts("a") == [0, 3]
    with pytest.raises(RequestError, match=r"\[0\].event: no version predicts 'clik'"):
        worker.send(crowd("clik", 1))
