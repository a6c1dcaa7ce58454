"""Prometheus metrics. With several workers, every scrape covers them all."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client import (
    REGISTRY,
    Counter,
    Gauge,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
)

from widerank.features.tally import Tally
from widerank.ranking.answer import Degradation
from widerank.ranking.engine import Engine
from widerank.ranking.result import Result
from widerank.scheduling.job import Timings
from widerank.telemetry import shared_values

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (
    *(2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015),
    *(0.02, 0.025, 0.03, 0.04, 0.05, 0.075, 0.1, 0.25, 1, 10),
)
_SCORES = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)
_LAG = 0.02  # Seconds.
_STRIDE = 7919  # A prime, so that the sampled items come evenly from all positions.
_OUTCOMES = {401: "unauthorized", 403: "unauthorized", 499: "abandoned", 500: "failed", 503: "shed"}

NAME = "model_name"
"""The label for a model's name. With no name it is empty, which Prometheus takes as no label."""
BY_VERSION = [NAME, "version"]
_REQUESTS = Counter("widerank_requests", "Requests, by outcome.", ["outcome", *BY_VERSION])
_ERRORS = Counter("widerank_errors", "Errors, by status and code.", ["status", "code", NAME])
_DEGRADED = Counter("widerank_degraded", "Degraded answers, by reason.", ["reason", *BY_VERSION])
_MISSES = Counter("widerank_budget_misses", "Answers that were ready too late.", BY_VERSION)
_EMPTIED = Counter("widerank_emptied", "Answers in which rules left no candidate.", BY_VERSION)
_RECEIVED = Counter("widerank_candidates_received", "Candidates in answered requests.", BY_VERSION)
_SCORED = Counter("widerank_candidates_scored", "Candidates that got the full model.", BY_VERSION)
_TOOK = Histogram(
    "widerank_request_seconds", "From arrival to answer.", BY_VERSION, buckets=_SECONDS
)
_STAGES = Histogram(
    "widerank_stage_seconds", "Time in each stage.", ["stage", *BY_VERSION], buckets=_SECONDS
)
_SCORE = Histogram(
    "widerank_score", "The score of one item of each answer.", BY_VERSION, buckets=_SCORES
)
_VALUES = Counter(
    "widerank_feature_values",
    "Encoded values: known, unknown or missing.",
    ["feature", "state", *BY_VERSION],
)
_MODEL = Gauge(
    "widerank_model_info",
    "The number of workers that have a version loaded.",
    [*BY_VERSION, "model", "provider", "precision"],
    multiprocess_mode="livesum",
)
BUDGET = Gauge("widerank_budget_seconds", "The default budget.", multiprocess_mode="livemax")
WAITING = Gauge(
    "widerank_waiting_requests", "Requests in the queue.", [NAME], multiprocess_mode="livesum"
)

PER_VERSION = [_REQUESTS, _DEGRADED, _MISSES, _EMPTIED, _RECEIVED, _SCORED, _VALUES, _MODEL]
"""Those that `drop_series` clears. Other modules add theirs."""
PER_VERSION += [_TOOK, _STAGES, _SCORE]

_dropped_versions: set[tuple[str, str]] = set()


def count_refusal(status: int, code: str, model_name: str) -> None:
    """`code` is one of the API's own, and never a client's text."""
    _ERRORS.labels(status, code, model_name).inc()
    _REQUESTS.labels(_OUTCOMES.get(status, "invalid"), model_name, "").inc()


def count_loaded(model_name: str, engine: Engine, loaded: bool) -> None:
    model = engine.model
    labels = (engine.number, model.version.manifest.model, model.graphs.provider, model.precision)
    _MODEL.labels(model_name, *labels).set(loaded)
    _dropped_versions.discard((model_name, str(engine.number)))
    _series(model_name, engine.number)


def drop_series(model_name: str, version: int) -> None:
    """Drop a retired version's series."""
    _series.cache_clear()
    if shared_values.is_shared():
        # The files that workers share cannot lose a series, so `render` leaves it out.
        _dropped_versions.add((model_name, str(version)))
    else:
        for metric in PER_VERSION:
            metric.remove_by_labels({NAME: model_name, "version": str(version)})


class _Series:
    """One version's series, looked up once."""

    def __init__(self, model_name: str, version: int) -> None:
        self.ok, self.degraded = (
            _REQUESTS.labels(name, model_name, version) for name in ("ok", "degraded")
        )
        self.reasons = {
            name: _DEGRADED.labels(name, model_name, version) for name in get_args(Degradation)
        }
        self.misses = _MISSES.labels(model_name, version)
        self.emptied = _EMPTIED.labels(model_name, version)
        self.received, self.scored = (
            _RECEIVED.labels(model_name, version),
            _SCORED.labels(model_name, version),
        )
        self.took, self.score = (
            _TOOK.labels(model_name, version),
            _SCORE.labels(model_name, version),
        )
        names = ("queue", "parse", "encode", "first_pass", "model", "answer")
        self.stages = [_STAGES.labels(name, model_name, version) for name in names]

    def count(self, answers: list[tuple[float, ...]]) -> None:
        """Each answer is a row of numbers, as `Recorder.record` makes it."""
        columns = np.array(answers, np.float64).T
        took, budget, received, scored, score, over_budget, stale, not_finite, *work = columns
        degraded = int(np.count_nonzero(over_budget + stale + not_finite))
        self.ok.inc(len(answers) - degraded)
        self.degraded.inc(degraded)
        self.reasons["budget"].inc(over_budget.sum().item())
        self.reasons["store"].inc(stale.sum().item())
        self.reasons["not_finite"].inc(not_finite.sum().item())
        self.misses.inc((took > budget).sum().item())
        self.received.inc(received.sum().item())
        self.scored.inc(scored.sum().item())
        _observe(self.took, took)
        _observe(self.score, score[~np.isnan(score)])
        queue = np.maximum(1e-9, took - sum(work))
        for stage, seconds in zip(self.stages, (queue, *work), strict=True):
            _observe(stage, seconds[seconds > 0])


def _observe(histogram: Histogram, values: NDArray[np.float64]) -> None:
    """`Histogram.observe` for many values, which prometheus_client does not offer."""
    counts = np.bincount(np.searchsorted(histogram._upper_bounds, values)).tolist()
    for bucket, count in zip(histogram._buckets, counts, strict=False):
        if count:
            bucket.inc(count)
    histogram._sum.inc(values.sum().item())


_series = cache(_Series)


class Recorder:
    """Counts one model's answered requests. For the event loop's thread only.

    Counting many at once costs a fraction of counting each, so an answer may wait for `_LAG`.
    """

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        for outcome in ("invalid", *_OUTCOMES.values()):
            _REQUESTS.labels(outcome, model_name, "")
        self._answers = 0
        self._uncounted = defaultdict[int, list[tuple[float, ...]]](list)
        self._tallies: dict[int, Tally] = {}

    def record(self, result: Result, timings: Timings, parse_seconds: float, budget: float) -> None:
        ranking = result.ranking
        score: float | None = None  # Also if a rule has put an unscored item among the scored.
        self._answers += 1
        if scored := min(ranking.scored, len(ranking.items)):
            item = ranking.items[self._answers * _STRIDE % scored]
            # The first head's, since a formula's value may be on any scale.
            score = next(iter(item.scores.values())) if item.scores else item.score
        elif result.size and not ranking.items:
            _series(self._model_name, ranking.version).emptied.inc()
        if not self._uncounted:
            asyncio.get_running_loop().call_later(_LAG, self._count)
        self._uncounted[ranking.version].append(
            (
                ranking.took_ms / 1000,
                budget,
                len(result.query.ids),
                ranking.scored,
                math.nan if score is None else score,
                "budget" in ranking.degraded,
                "store" in ranking.degraded,
                "not_finite" in ranking.degraded,
                parse_seconds,
                timings.encode,
                timings.first_pass,
                timings.model,
                timings.answer,
            )
        )
        if ranking.version not in self._tallies:
            self._tallies[ranking.version] = Tally(result.version.encoder)
        self._tallies[ranking.version].add(result.assembled.rows)

    def flush(self) -> None:
        """Bring every count up to date, each feature's too."""
        self._count()
        for version, tally in self._tallies.items():
            for name, state, count in tally.counts():
                _VALUES.labels(name, state, self._model_name, version).inc(count)
        self._tallies.clear()

    def _count(self) -> None:
        while self._uncounted:
            version, answers = self._uncounted.popitem()
            _series(self._model_name, version).count(answers)


def render() -> bytes:
    return generate_latest(_AllWorkers() if shared_values.is_shared() else REGISTRY)


class _AllWorkers:
    def collect(self) -> Iterator[Metric]:
        for family in shared_values.collect():
            family.samples = [
                sample
                for sample in family.samples
                if (sample.labels.get(NAME), sample.labels.get("version")) not in _dropped_versions
            ]
            yield family
