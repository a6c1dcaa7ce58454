"""The scheduler's decisions. Costs are set by hand, so that no test depends on a host's speed."""

import asyncio
import gc
import threading
import weakref
from contextlib import suppress
from time import perf_counter

import pytest

from widerank import Ranker
from widerank.errors import AbandonedError, OverloadedError, RequestError, WiderankError
from widerank.ranking.query import Query
from widerank.scheduling import scheduler
from widerank.scheduling.budget import Budget
from widerank.scheduling.caller import Caller
from widerank.scheduling.costs import Cost, Costs
from widerank.scheduling.estimates import CostEstimate
from widerank.scheduling.job import Job, Stage
from widerank.scheduling.scheduler import Scheduler

APPS = [f"app{number}" for number in range(40)]


@pytest.fixture(scope="module")
def engine(models):
    return Ranker.load(models).engine


def job(engine, size, seconds, arrival=None, context=None, row_cost=1e-5):
    query = Query((APPS * 250)[:size], context or {"user_id": "u17"})
    costs = Costs(Cost(1e-8, 0), Cost(row_cost / 50, 0), Cost(row_cost, 0), Cost(1e-8, 0))
    return Job(engine, costs, query, caller(arrival), seconds)


def caller(arrival):
    return Caller(perf_counter() if arrival is None else arrival)


def depths(jobs, budget=None, now=0):
    budget = budget or Budget()
    return [
        budget.depth(one, [CostEstimate.of(j) for j in jobs if j is not one], now, 1)
        for one in jobs
    ]


def test_a_noisy_warm_up_does_not_make_rows_look_free():
    assert Cost.through((8, 1e-4), (256, 3.48e-4)).of(10_000) == pytest.approx(0.010092)
    assert Cost.through((8, 2e-4), (256, 1e-4)).of(10_000) > 5 * 1e-4


def test_a_request_without_candidates_can_be_learnt_from_after_a_noisy_warm_up():
    cost = Cost.through((8, 1e-5), (256, 1e-3))
    before = cost.of(0)
    cost.learn(0, 1e-4)
    assert cost.of(0) > before > 0


def test_everyone_gets_the_full_model_while_there_is_time(engine):
    assert depths([job(engine, 500, 0.02, 0) for _ in range(3)]) == [500] * 3


def test_a_burst_lowers_everyones_depth_alike_and_fits_the_budget(engine):
    small, *large = depths(
        [job(engine, 40, 0.02, 0)] + [job(engine, 500, 0.02, 0) for _ in range(8)]
    )
    assert small == 40
    assert max(large) - min(large) <= 1
    assert 32 < large[0] <= 0.02 / 1e-5 / 8


@pytest.mark.parametrize(("waiting", "depth"), [(20, 32), (110, 0)])
def test_a_crowd_gets_the_first_pass_alone_before_anyone_is_shed(engine, waiting, depth):
    small, *large = crowd = [job(engine, size, 0.02, 0) for size in [20] + [500] * waiting]
    assert depths(crowd) == [20] + [depth] * waiting
    assert Budget().admits(CostEstimate.of(small), list(map(CostEstimate.of, large)), 0)
    assert Budget().admits(CostEstimate.of(large[0]), list(map(CostEstimate.of, large)), 0)


def test_overload_keeps_room_in_hand_for_one_budget_after_the_last_cut(engine):
    budget = Budget()

    def depth(now, count):
        return depths([job(engine, 500, 0.02, now) for _ in range(count)], budget, now)[0]

    assert depth(0, 3) == 500
    assert depth(0.005, 8) < 500
    assert depth(0.02, 3) < 500
    assert depth(0.045, 3) == 500


def test_with_no_first_pass_a_crowd_still_gets_the_full_model_or_is_shed(engine):
    crowd = [job(engine, 500, 0.02, 0) for _ in range(110)]
    for member in crowd:
        member.has_first_pass = False
    assert set(depths(crowd)) == {32}
    new, *waiting = map(CostEstimate.of, crowd)
    assert not Budget().admits(new, waiting, 0)


def test_a_job_that_will_be_dropped_keeps_nobody_out(engine):
    hopeless = CostEstimate.of(job(engine, 10_000, 0.02, 0, row_cost=1e-3))
    assert Budget().admits(CostEstimate.of(job(engine, 500, 0.02, 0.01)), [hopeless], 0.01)


def test_a_late_job_alone_is_dropped_only_if_it_waited_for_the_worker(engine):
    late = job(engine, 500, 0.02, 0)
    assert not Budget().expired(CostEstimate.of(late), [], 1)
    late.caller.kept_waiting = True
    assert Budget().expired(CostEstimate.of(late), [], 1)


@pytest.mark.parametrize(
    ("now", "waiting", "dropped"),
    [(0.01, 60, False), (0.03, 2, False), (0.03, 60, True), (1, 2, True)],
)
def test_late_work_is_dropped_unless_the_host_only_paused(engine, now, waiting, dropped):
    first, *others = (CostEstimate.of(job(engine, 500, 0.02, 0)) for _ in range(waiting))
    assert Budget().expired(first, others, now) == dropped


def test_the_first_pass_alone_ranks_every_candidate(engine):
    exact, hurried = Scheduler(1).run(job(engine, 40, 60)).result, job(engine, 40, 1)
    hurried.assemble()
    hurried.first_pass()
    rushed = hurried.finish().result
    assert (rushed.ranking.scored, rushed.ranking.degraded) == (0, ["budget"])
    assert {item.score for item in rushed.ranking.items} == {None}
    assert sorted(rushed.order) == list(range(40))
    assert len(set(rushed.order[:10]) & set(exact.order[:10])) >= 7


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
    ranking = Scheduler(1).run(job(engine, 2000, 30, row_cost=0.1)).result.ranking
    assert (ranking.scored, ranking.degraded) == (2000, [])


def outcomes(*jobs, meanwhile=lambda scheduler: None):
    """What becomes of jobs that reach a busy loop together, in the order in which they end.
    `meanwhile` is called once they are all queued."""
    ended, shared = {}, Scheduler(1)

    async def rank(one):
        one.caller.arrival -= 0.02
        try:
            ended[one] = (await shared.rank(one)).result.ranking.scored
        except WiderankError as error:
            ended[one] = type(error)

    async def together():
        tasks = [asyncio.create_task(rank(one)) for one in jobs]
        await asyncio.sleep(0)
        meanwhile(shared)
        await asyncio.gather(*tasks)
        shared.check_room()

    asyncio.run(together())
    return ended


def test_a_huge_request_does_not_starve_a_small_one(engine):
    now = perf_counter()
    huge, small = job(engine, 10_000, 30, now), job(engine, 10, 30, now)
    assert list(outcomes(huge, small).items()) == [(small, 10), (huge, 10_000)]


def with_long_lists(engine, seconds, arrival=None):
    columns = {"id": APPS * 10, "installed": ["|".join(APPS[n % 9 :] * 40) for n in range(400)]}
    return engine.job(Query.of({"user_id": "u17"}, columns), caller(arrival), seconds)


def test_encoding_and_the_first_pass_give_the_same_in_steps(engine):
    whole, stepped = with_long_lists(engine, 60), with_long_lists(engine, 60)
    for step in (Job.assemble, Job.first_pass):
        step(whole)
        step(stepped, 0)
        assert stepped.midway
        while stepped.midway:
            step(stepped, 0)
    for one in (whole, stepped):
        one.predict(one.claim(50))
    assert stepped.finish().result.ranking.items == whole.finish().result.ranking.items


@pytest.mark.parametrize("late", [False, True])
def test_long_encoding_gives_way_and_is_dropped_if_late(engine, monkeypatch, late):
    monkeypatch.setattr(scheduler, "_TURN", 0)
    huge, small = with_long_lists(engine, 600, perf_counter() - 601 * late), job(engine, 10, 30)
    huge.assemble(0)
    ended = outcomes(huge, small)
    assert ended == {small: 10, huge: OverloadedError if late else 400}
    assert late or list(ended) == [small, huge]


def test_a_failed_job_is_freed_without_a_collection(engine):
    bad = job(engine, 5, 30, context={"age": "old"})
    left = weakref.ref(bad)
    gc.disable()
    try:
        with suppress(RequestError):
            Scheduler(1).run(bad)
        del bad
        assert left() is None
    finally:
        gc.enable()


def test_expired_abandoned_and_bad_work_is_dropped_alone(engine):
    expired = job(engine, 500, 1, perf_counter() - 2)
    abandoned, good = job(engine, 500, 30), job(engine, 500, 30)
    bad = job(engine, 500, 30, context={"age": "old"})
    abandoned.caller.gone = True
    assert outcomes(expired, abandoned, good, bad) == {
        expired: OverloadedError,
        abandoned: AbandonedError,
        good: 500,
        bad: RequestError,
    }
    assert max(expired.stage, abandoned.stage) < Stage.ASSEMBLED


def test_a_full_queue_sheds_before_parsing_and_only_until_it_moves(engine):
    def expect_full(full):
        with pytest.raises(OverloadedError):
            full.check_room()

    jobs = [job(engine, 500, 30, row_cost=0.4) for _ in range(7)]
    ended = outcomes(*jobs, meanwhile=expect_full)
    assert [one for one in jobs if ended[one] is OverloadedError] == jobs[6:]


def test_one_job_that_is_too_large_does_not_close_the_queue(engine):
    small, huge = job(engine, 500, 30), job(engine, 500, 30, row_cost=4)
    ended = outcomes(small, huge, meanwhile=Scheduler.check_room)
    assert ended == {small: 500, huge: OverloadedError}


def test_the_queue_is_bounded(engine, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 3)
    ended = outcomes(*(job(engine, 1, 60) for _ in range(4)))
    assert list(ended.values()) == [OverloadedError, 1, 1, 1]


def test_expired_jobs_all_leave_the_queue_in_one_round(engine):
    async def waiting_after_a_round():
        shared, past = Scheduler(1), perf_counter() - 2
        tasks = [asyncio.create_task(shared.rank(job(engine, 5, 1, past))) for _ in range(50)]
        await asyncio.sleep(0)
        counts = [shared.waiting()]
        await asyncio.sleep(0)
        counts.append(shared.waiting())
        await asyncio.gather(*tasks, return_exceptions=True)
        return counts

    assert asyncio.run(waiting_after_a_round()) == [50, 0]


def test_a_cancelled_caller_does_not_stop_the_queue(engine):
    async def cancel_the_first():
        shared, past = Scheduler(1), perf_counter() - 1
        first, second = (
            asyncio.create_task(shared.rank(job(engine, 5, 60, past))) for _ in range(2)
        )
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert asyncio.run(cancel_the_first()).result.ranking.scored == 5


def test_a_large_job_is_scored_on_several_threads_at_once(engine):
    large, both = job(engine, 400, 60), threading.Barrier(2, timeout=30)
    predict = large.predict
    large.predict = lambda places: (both.wait(), predict(places))
    ranking = asyncio.run(Scheduler(2, 1).rank(large)).result.ranking
    assert ranking.items == Scheduler(1).run(job(engine, 400, 60)).result.ranking.items


def test_steady_traffic_leaves_the_queue_again_after_a_late_request(engine):
    scheduler, queued = Scheduler(1), []

    async def client(first_arrival):
        for arrival in [first_arrival] + [None] * 20:
            latest = job(engine, 10, 30, arrival, row_cost=1e-6)
            ranking = asyncio.create_task(scheduler.rank(latest))
            await asyncio.sleep(0)
            queued.append(not ranking.done())
            await ranking

    async def clients():
        await asyncio.gather(*(client(perf_counter() - 1) for _ in range(4)))

    asyncio.run(clients())
    assert all(queued[:4])
    assert not all(queued[4:])
