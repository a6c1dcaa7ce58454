import asyncio

import pytest

from widerank.errors import OverloadedError
from widerank.pacing import Traffic
from widerank.ranking.query import Query
from widerank.scheduling.caller import Caller
from widerank.scheduling.scheduler import Scheduler
from widerank.serving import explanations


@pytest.fixture
def explain(ranker):
    query, queue = Query.of({"user_id": "u1"}, ["app1"]), explanations.Explanations(Traffic())
    result = Scheduler(1).run(ranker.engine.job(query, Caller(0))).result
    return lambda caller: queue.of(ranker.engine.model, result, caller)


def test_an_explanation_stops_when_its_time_is_up_or_its_caller_has_gone(explain, monkeypatch):
    with pytest.raises(OverloadedError, match="no time"):
        asyncio.run(explain(Caller(0, gone=True)))
    monkeypatch.setattr(explanations, "MOST_SECONDS", 0)
    with pytest.raises(OverloadedError, match="no time"):
        asyncio.run(explain(Caller(0)))


def test_only_a_few_explanations_may_wait(explain):
    async def crowd():
        runs = [explain(Caller(0)) for _ in range(6)]
        return await asyncio.gather(*runs, return_exceptions=True)

    assert list(map(type, asyncio.run(crowd()))) == [list] * 4 + [OverloadedError] * 2
