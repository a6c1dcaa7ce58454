"""Scores answered requests with the shadow version too, in the time that ranking leaves."""

import dataclasses

import msgspec
import numpy as np
from prometheus_client import Counter, Histogram

from widerank.pacing import Traffic, background_thread, yield_to_requests
from widerank.ranking.engine import Engine
from widerank.ranking.order import best_first
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.repository.policy import Policy
from widerank.serving.loaded import Loaded
from widerank.telemetry.metrics import BY_VERSION, PER_VERSION

_PIECE = 256  # Candidates scored at a time.
_TOP = 10

_REQUESTS = Counter(
    "widerank_shadow_requests",
    "Requests that the shadow version scored, skipped for want of spare time, or failed on.",
    ["outcome", *BY_VERSION],
)
_OVERLAP = Histogram(
    "widerank_shadow_agreement",
    "The share of the live version's top 10 (or top half, if fewer) that is in the shadow's.",
    BY_VERSION,
    buckets=(0.2, 0.4, 0.6, 0.8, 0.9, 1),
)
_DIFFERENCE = Histogram(
    "widerank_shadow_score_difference",
    "The mean absolute difference between a request's live and shadow scores.",
    BY_VERSION,
    buckets=(1e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
)
PER_VERSION.extend([_REQUESTS, _OVERLAP, _DIFFERENCE])


class Shadow:
    def __init__(self, traffic: Traffic, model_name: str) -> None:
        self._model_name = model_name
        self._thread = background_thread("shadow", traffic)
        self._busy = False

    def offer(self, shadow: Loaded, answered: Result) -> None:
        """Returns at once. Nothing is queued: a request is skipped while another is compared."""
        if not self._busy and answered.ranking.scored and "budget" not in answered.ranking.degraded:
            self._busy = True
            self._thread.submit(self._compare, shadow, answered)
        else:
            _REQUESTS.labels("skipped", self._model_name, shadow.engine.number).inc()

    def _compare(self, shadow: Loaded, answered: Result) -> None:
        outcome = "failed"
        try:
            with shadow as engine:
                _record(self._model_name, answered, _rank(engine, _with_same_formula(answered)))
            outcome = "scored"
        finally:
            _REQUESTS.labels(outcome, self._model_name, shadow.engine.number).inc()
            yield_to_requests()
            self._busy = False


def _with_same_formula(live: Result) -> Query:
    """The query, with the live version's own formula in place of the shadow's."""
    query, formula = live.query, live.version.manifest.score
    policy = query.policy or Policy()
    if formula is None or policy.score is not None:
        return query
    return dataclasses.replace(query, policy=msgspec.structs.replace(policy, score=formula))


def _rank(engine: Engine, query: Query) -> Result:
    pipeline = Pipeline(engine, query)
    for _ in pipeline.assemble():
        yield_to_requests()
    for start in range(0, pipeline.size, _PIECE):
        yield_to_requests()
        pipeline.predict(pipeline.in_scoring_order(slice(start, start + _PIECE)))
    return pipeline.finish(pipeline.size, "")


def _record(model_name: str, live: Result, shadow: Result) -> None:
    ours, theirs = live.scores(), shadow.scores()
    if live.by_formula is None:
        head = live.version.manifest.contract.heads[0]
        heads = shadow.version.manifest.contract.heads
        theirs = shadow.predictions()[:, heads.index(head) if head in heads else 0]
    top = max(1, min(_TOP, live.ranking.scored // 2))
    shared = np.intersect1d(best_first(ours)[:top], best_first(theirs)[:top])
    _OVERLAP.labels(model_name, shadow.version.number).observe(len(shared) / top)
    differences = np.abs(ours - theirs)  # NaN where a filter dropped the candidate.
    if not np.isnan(differences).all():
        _DIFFERENCE.labels(model_name, shadow.version.number).observe(
            float(np.nanmean(differences))
        )
