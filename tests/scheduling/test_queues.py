"""Models that share a scheduler. Costs are set by hand, as in test_budget.py."""

import asyncio
from time import perf_counter

import pytest

from tests.scheduling.test_budget import job
from widerank.errors import OverloadedError
from widerank.scheduling import scheduler
from widerank.scheduling.budget import Budget
from widerank.scheduling.estimates import CostEstimate
from widerank.scheduling.queues import FairQueues
from widerank.scheduling.scheduler import Scheduler


def take_turns(queues, seconds, count):
    """Who gets each turn, where `seconds` is the length of each model's."""
    order = []
    for _ in range(count):
        queue = queues.next()
        order.append(model := [other is queue for other in queues.all].index(True))
        queue.served += seconds[model]
    return order


@pytest.fixture
def estimate(ranker):
    return CostEstimate.of(job(ranker.engine, 5, 1))


def test_busy_models_get_equal_time_whatever_their_turns_take(estimate):
    queues = FairQueues(3)
    for queue in queues.all[:2]:
        queue.waiting.append(estimate)
    order = take_turns(queues, [0.003, 0.001], 400)
    assert order.count(0) == pytest.approx(100, abs=1)


def test_a_model_that_was_idle_goes_first_but_not_for_long(estimate):
    queues = FairQueues(2)
    queues.all[0].waiting.append(estimate)
    take_turns(queues, [0.003], 1000)
    queues.all[1].waiting.append(estimate)
    assert take_turns(queues, [0.003, 0.003], 6) == [1, 1, 1, 1, 1, 0]


def test_a_model_skips_the_queue_only_until_it_has_had_its_share(estimate):
    queues = FairQueues(2)
    busy, quiet = queues.all
    assert not queues.is_owed_a_turn(quiet)
    busy.waiting.append(estimate)
    take_turns(queues, [0.003], 1000)
    assert queues.is_owed_a_turn(quiet)
    quiet.served += 0.014
    assert not queues.is_owed_a_turn(quiet)


def test_a_job_is_planned_for_its_models_part_of_the_time(ranker):
    large = job(ranker.engine, 3000, 0.05, 0)
    assert Budget().depth(large, [], 0, 1) == 3000
    assert Budget().depth(large, [], 0, 1, rivals=1) == pytest.approx(2200, rel=0.02)


def test_a_full_queue_neither_sheds_nor_delays_another_models_job(ranker, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAITING", 40)
    monkeypatch.setattr(scheduler, "_TURN", 10)  # So a job takes one turn, even on a busy host.
    shared, ended, past = Scheduler(1, models=2), [], perf_counter() - 1

    async def rank(model, seconds):
        try:
            await shared.rank(job(ranker.engine, 40, seconds, past), model)
            ended.append(model)
        except OverloadedError:
            ended.append(f"{model} shed")

    async def together():
        # The second model's job comes last, and has the latest deadline.
        await asyncio.gather(*(rank(0, 30) for _ in range(25)), rank(1, 60))

    asyncio.run(together())
    assert ended == ["0 shed"] * 5 + [0, 1] + [0] * 19
