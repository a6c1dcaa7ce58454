import numpy as np
import pytest

from tests.signals.test_live import NOW, Worker
from widerank.features.contract import Contract
from widerank.features.forgotten import NOBODY
from widerank.serving.feedback import Heads
from widerank.signals import seen
from widerank.signals.seen import SeenItems
from widerank.signals.subjects import id_keys


def shown(pairs):
    return [Worker().batch([{"user": user, "id": item, "event": "shown"} for user, item in pairs])]


def has(items_seen, pairs):
    users, items = zip(*pairs, strict=True)
    return items_seen.has(id_keys(users), id_keys(items)).tolist()


@pytest.mark.parametrize(
    "fields",
    [
        {"event": "shown"},
        {"event": "shown", "time": NOW - 1e8},
        {"event": "click"},
        {"label": 0},
        {"event": "watch_s", "value": 3},
        {"event": "watch_s", "value": 0},
    ],
    ids=str,
)
def test_any_event_with_a_user_says_that_they_saw_the_item(fields):
    worker, items_seen = Worker(), SeenItems()
    worker.heads = Heads(Contract((), ("click", "watch_s"), amounts=("watch_s",)), [])
    batch = worker.batch([{"user": user, "id": "a"} | fields for user in ("u", None)])
    items_seen.add([batch], (0, 1))

    asked = [("u", "a"), ("u", "b"), ("v", "a"), (None, "a")]
    assert has(items_seen, asked) == [True, False, False, False]


def test_an_amount_of_zero_moves_no_counter():
    worker = Worker(("click", "watch_s"))
    worker.heads = Heads(Contract((), ("click", "watch_s"), amounts=("watch_s",)), [])
    worker.send([{"user": "u", "id": "a", "event": "watch_s", "value": 0}])

    assert worker.live.state is worker.stored


def test_it_answers_as_a_set_of_pairs_does():
    draw, items_seen, pairs = np.random.default_rng(0), SeenItems(), set()
    for step in range(1, 60):
        sent = list(map(tuple, draw.integers(60, size=(draw.integers(1, 90), 2)).tolist()))
        items_seen.add(shown(sent), (0, step))
        pairs.update(sent)

    everything = [(user, item) for user in range(61) for item in range(61)]
    assert has(items_seen, everything) == [pair in pairs for pair in everything]
    for user in range(61):
        found = items_seen.has(id_keys([user]), id_keys(range(61)))
        assert found.tolist() == [(user, item) in pairs for item in range(61)]


def test_the_latest_pairs_are_kept_and_the_oldest_make_room(monkeypatch):
    monkeypatch.setattr(seen, "LEAST_PAIRS", 500)
    monkeypatch.setattr(seen, "_FULL_RUN", 100)
    items_seen, pairs = SeenItems(), [(number % 7, number) for number in range(2000)]
    for stop in range(20, 2001, 20):
        items_seen.add(shown(pairs[stop - 20 : stop]), (0, stop))
        found = has(items_seen, pairs[:stop])
        assert all(found[-500:])
        assert sum(found) <= 700


def test_a_forgotten_user_has_seen_nothing():
    items_seen = SeenItems()
    items_seen.add(shown([("u", "a"), ("v", "a")]), (0, 1))
    items_seen.forget(NOBODY.with_keys(id_keys(["u"])))
    items_seen.add(shown([("u", "b"), ("v", "b")]), (0, 2))

    asked = [(user, item) for user in "uv" for item in "ab"]
    assert has(items_seen, asked) == [False, False, True, True]
