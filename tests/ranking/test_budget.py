"""The scheduler's decisions. Costs are set by hand, so that no test depends on a host's speed."""

import threading
from time import perf_counter

import pytest

from widerank import Ranker
from widerank.errors import OverloadedError, RequestError
from widerank.ranking import budget, scheduler
from widerank.ranking.costs import Cost, Costs
from widerank.ranking.job import Job
from widerank.ranking.query import Query
from widerank.ranking.scheduler import Scheduler

APPS = [f"app{number}" for number in range(40)]


@pytest.fixture(scope="module")
def engine(models):
    return Ranker.load(models).engine


def job(engine, size, seconds, arrival=None, context=None, row_cost=1e-5):
    query = Query((APPS * 250)[:size], context or {"user_id": "u17"})
    made = Job(engine, query, arrival=arrival, budget=seconds)
    made.costs = Costs(Cost(1e-8, 0), Cost(row_cost / 50, 0), Cost(row_cost, 0), Cost(1e-8, 0))
    return made


def depths(jobs):
    return [budget.affordable(one, [j for j in jobs if j is not one], 0, 1) for one in jobs]


def test_everyone_gets_the_full_model_while_there_is_time(engine):
    assert depths([job(engine, 500, 0.02, 0) for _ in range(3)]) == [500] * 3


def test_a_burst_lowers_everyones_depth_alike_and_fits_the_budget(engine):
    small, *large = depths(
        [job(engine, 40, 0.02, 0)] + [job(engine, 500, 0.02, 0) for _ in range(8)]
    )
    assert small == 40
    assert max(large) - min(large) <= 1
    assert 100 <= large[0] <= 0.02 / 1e-5 / 8


def test_patient_work_does_not_cut_urgent_work(engine):
    patient = [job(engine, 10_000, 60, 0) for _ in range(5)]
    assert depths([job(engine, 500, 0.02, 0), *patient]) == [500] + [10_000] * 5


def test_with_no_time_the_first_pass_orders_all_and_the_best_few_are_scored(ranker):
    candidates = APPS * 100
    exact = ranker.rank({"user_id": "u17"}, candidates)
    rushed = ranker.rank({"user_id": "u17"}, candidates, budget_ms=0.001)

    assert (rushed.degraded, rushed.scored) == (["budget"], 32)
    assert sorted(item.id for item in rushed.items) == sorted(candidates)
    scores = [item.score for item in rushed.items]
    assert None not in scores[:32]
    assert set(scores[32:]) == {None}
    truth = {item.id: item.score for item in exact.items}
    assert all(item.score == truth[item.id] for item in rushed.items[:32])
    best = list(dict.fromkeys(item.id for item in rushed.items))[:10]
    assert len(set(best) & set(list(truth)[:10])) >= 7


def test_the_first_pass_orders_new_items_by_their_features(ranker):
    kinds = ["games", "music", "news", "photo", "social", "sport", "tools", "travel", "video"]
    candidates = [{"id": n, "category": kinds[n % 9], "price": n % 7} for n in range(630)]
    truth = {item.id: item.score for item in ranker.rank({"user_id": "u3"}, candidates).items}
    rushed = ranker.rank({"user_id": "u3"}, candidates, budget_ms=0.001)
    ordered = [truth[item.id] for item in rushed.items]
    assert min(ordered[:30]) > sorted(ordered)[315] > max(ordered[-30:])


def test_a_gloomy_estimate_does_not_degrade_an_idle_server(engine):
    slandered = job(engine, 2000, 30, row_cost=0.1)
    Scheduler(1).run(slandered)
    assert (slandered.ranking.scored, slandered.ranking.degraded) == (2000, [])


class Held:
    """A scheduler whose one thread is kept busy until `release`."""

    def __init__(self, engine):
        self.scheduler, self.finished = Scheduler(1), []
        self._gate, busy = threading.Event(), threading.Event()
        self._done = threading.Semaphore(0)
        self._count = 0
        blocker = job(engine, 1, 60)
        blocker.on_done = lambda _: (busy.set(), self._gate.wait(60))
        self.scheduler.submit(blocker)
        busy.wait(60)

    def submit(self, new):
        new.on_done = lambda done: (self.finished.append(done), self._done.release())
        self.scheduler.submit(new)
        self._count += 1
        return new

    def release(self):
        self._gate.set()
        assert all(self._done.acquire(timeout=60) for _ in range(self._count))


def test_a_huge_request_does_not_starve_a_small_one(engine):
    held = Held(engine)
    now = perf_counter()
    huge, small = held.submit(job(engine, 10_000, 30, now)), held.submit(job(engine, 10, 30, now))
    held.release()
    assert held.finished == [small, huge]
    assert huge.ranking.scored == 10_000


def test_expired_abandoned_and_bad_work_is_dropped_alone(engine):
    held = Held(engine)
    expired = held.submit(job(engine, 500, 1, perf_counter() - 2))
    abandoned, good = held.submit(job(engine, 500, 30)), held.submit(job(engine, 500, 30))
    bad = held.submit(job(engine, 500, 30, context={"age": "old"}))
    abandoned.abandoned = True
    held.release()
    assert isinstance(expired.error, OverloadedError)
    assert not expired.encoded
    assert not abandoned.encoded
    assert isinstance(bad.error, RequestError)
    assert good.ranking.scored == 500


def test_work_that_cannot_get_even_a_first_pass_is_shed_at_once(engine):
    held = Held(engine)
    held.submit(job(engine, 500, 30, row_cost=0.5))
    with pytest.raises(OverloadedError):
        held.submit(job(engine, 500, 30, row_cost=0.5))
    held.release()


def test_a_full_queue_sheds_before_parsing_and_only_until_it_moves(engine):
    held = Held(engine)
    for _ in range(6):
        held.scheduler.check_room()
        held.submit(job(engine, 500, 30, row_cost=0.1))
    with pytest.raises(OverloadedError):
        held.submit(job(engine, 500, 30, row_cost=0.1))
    with pytest.raises(OverloadedError):
        held.scheduler.check_room()
    held.release()
    held.scheduler.check_room()


def test_the_queue_is_bounded(engine, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 3)
    held = Held(engine)
    for _ in range(3):
        held.submit(job(engine, 1, 60))
    with pytest.raises(OverloadedError):
        held.submit(job(engine, 1, 60))
    held.release()
