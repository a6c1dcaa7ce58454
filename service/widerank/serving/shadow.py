"""Scores answered requests with the shadow version too, in the time that ranking leaves."""

import numpy as np
from prometheus_client import Counter, Histogram

from widerank.pacing import Traffic, background_thread, yield_to_requests
from widerank.ranking.engine import Engine
from widerank.ranking.order import best_first
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.serving.lease import Loaded
from widerank.telemetry.metrics import PER_VERSION

_PIECE = 256  # Candidates scored at a time.
_TOP = 10

_REQUESTS = Counter(
    "widerank_shadow_requests",
    "Requests that the shadow version scored, skipped for want of spare time, or failed on.",
    ["outcome", "version"],
)
_OVERLAP = Histogram(
    "widerank_shadow_agreement",
    "The share of the live version's top 10 (or top half, if fewer) that is in the shadow's.",
    ["version"],
    buckets=(0.2, 0.4, 0.6, 0.8, 0.9, 1),
)
_DIFFERENCE = Histogram(
    "widerank_shadow_score_difference",
    "The mean absolute difference between a request's live and shadow scores.",
    ["version"],
    buckets=(1e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
)
PER_VERSION.extend([_REQUESTS, _OVERLAP, _DIFFERENCE])


class Shadow:
    def __init__(self, traffic: Traffic) -> None:
        self._thread = background_thread("shadow", traffic)
        self._busy = False

    def offer(self, shadow: Loaded, answered: Result) -> None:
        """Returns at once. Nothing is queued: a request is skipped while another is compared."""
        if not self._busy and 0 < answered.size == answered.ranking.scored:
            self._busy = True
            self._thread.submit(self._compare, shadow, answered)
        else:
            _REQUESTS.labels("skipped", shadow.engine.number).inc()

    def _compare(self, shadow: Loaded, answered: Result) -> None:
        outcome = "failed"
        try:
            with shadow as engine:
                _record(answered, _rank(engine, answered.query))
            outcome = "scored"
        finally:
            _REQUESTS.labels(outcome, shadow.engine.number).inc()
            yield_to_requests()
            self._busy = False


def _rank(engine: Engine, query: Query) -> Result:
    pipeline, size = Pipeline(engine, query), len(query.ids)
    for _ in pipeline.assemble():
        yield_to_requests()
    for start in range(0, size, _PIECE):
        yield_to_requests()
        pipeline.predict(slice(start, start + _PIECE))
    return pipeline.finish(size, "")


def _record(live: Result, shadow: Result) -> None:
    top = max(1, min(_TOP, live.size // 2))
    ours, theirs = (result.predictions()[:, 0] for result in (live, shadow))
    shared = np.intersect1d(best_first(ours)[:top], best_first(theirs)[:top])
    _OVERLAP.labels(shadow.version.number).observe(len(shared) / top)
    _DIFFERENCE.labels(shadow.version.number).observe(float(np.abs(ours - theirs).mean()))
