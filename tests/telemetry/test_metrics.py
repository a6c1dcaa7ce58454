import asyncio
import math
from time import perf_counter

from prometheus_client import REGISTRY

from widerank import Ranker
from widerank.ranking.query import Query
from widerank.scheduling.caller import Caller
from widerank.scheduling.scheduler import Scheduler
from widerank.telemetry.metrics import Recorder


def test_an_unscored_item_does_not_count_as_a_score_of_zero(models):
    engine = Ranker.load(models).engine
    result, timings = Scheduler(1).run(engine.job(Query(["app1"], {}), Caller(perf_counter())))
    score = result.ranking.items[0].score

    async def record():
        recorder = Recorder("sampled")
        recorder.record(result, timings, 0, math.inf)
        result.ranking.items[0].score = None  # As when a cap drops the scored items above it.
        recorder.record(result, timings, 0, math.inf)
        recorder.flush()

    asyncio.run(record())

    labels = {"model_name": "sampled", "version": str(engine.number)}
    assert REGISTRY.get_sample_value("widerank_score_count", labels) == 1
    assert REGISTRY.get_sample_value("widerank_score_sum", labels) == score
