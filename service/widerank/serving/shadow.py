"""Scores answered requests with the shadow version too, in the time that ranking leaves."""

from concurrent.futures import ThreadPoolExecutor
from math import inf
from time import perf_counter

import numpy as np
from prometheus_client import Counter, Histogram

from widerank.ranking.engine import Engine
from widerank.ranking.model import probabilities
from widerank.scheduling.job import Job, best_first
from widerank.scheduling.scheduler import Scheduler
from widerank.serving.priority import lower_priority
from widerank.telemetry.metrics import PER_VERSION

_SHARE = 0.1  # Of one core, at most.
_TURN = 0.0005  # Seconds of scoring between two looks at the scheduler.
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
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._thread = ThreadPoolExecutor(1, "shadow", lower_priority)
        self._free_at = 0.0

    def offer(self, engine: Engine, answered: Job) -> None:
        """Returns at once. Nothing is ever queued: a request that finds no room is skipped."""
        if perf_counter() > self._free_at and 0 < answered.size == answered.claimed:
            self._free_at = inf
            self._thread.submit(self._compare, engine, answered)
        else:
            _REQUESTS.labels("skipped", engine.number).inc()

    def _compare(self, engine: Engine, answered: Job) -> None:
        start, outcome = perf_counter(), "failed"
        try:
            job = Job(engine, answered.query)
            outcome = "scored" if self._score(job) else "skipped"
            if outcome == "scored":
                _record(answered, job)
        finally:
            now = perf_counter()
            self._free_at = now + min(now - start, 0.1) * (1 / _SHARE - 1)
            _REQUESTS.labels(outcome, engine.number).inc()

    def _score(self, job: Job) -> bool:
        """False if it gave way to a request."""
        while self._scheduler.idle:
            if not job.encoded:
                job.encode()
            elif job.claimed < job.size:
                job.score(job.claim(max(32, job.costs.model.rows_in(_TURN))))
            if job.claimed == job.size:
                return True
        return False


def _record(live: Job, shadow: Job) -> None:
    top = max(1, min(_TOP, live.size // 2))
    shared = np.intersect1d(best_first(live.logits)[:top], best_first(shadow.logits)[:top])
    difference = np.abs(probabilities(live.logits) - probabilities(shadow.logits)).mean()
    _OVERLAP.labels(shadow.engine.number).observe(len(shared) / top)
    _DIFFERENCE.labels(shadow.engine.number).observe(float(difference))
