"""Runs a new engine before it takes traffic, so that its first request is not a slow one."""

import math
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import astuple, replace
from itertools import cycle, islice
from threading import Barrier
from time import perf_counter

import numpy as np

from widerank.features.spec import Side
from widerank.pacing import yield_to_requests
from widerank.ranking.engine import Engine, EngineOptions
from widerank.ranking.query import Query
from widerank.repository.version import Version
from widerank.scheduling.caller import Caller
from widerank.scheduling.costs import Cost, Costs
from widerank.scheduling.job import Job

_SIZES = (8, 256)
_REPEATS = 3


class WarmEngine(Engine):
    """An engine that has scored requests of each kind, and knows what they cost on this host."""

    def __init__(self, version: Version, options: EngineOptions) -> None:
        super().__init__(version, options)
        if options.provider == "cuda":
            self.warm_threads(options.threads)
        self._costs = {inline: self._measure(inline) for inline in (False, True)}
        # Formulas and rules add to every step but the model's, so their costs are learnt apart.
        self._costs_with_rules = {
            inline: replace(deepcopy(costs), model=costs.model)
            for inline, costs in self._costs.items()
        }

    def job(self, query: Query, caller: Caller, budget: float = math.inf) -> Job:
        costs = self._costs_with_rules if query.options or query.policy else self._costs
        return Job(self, costs[bool(query.columns)], query, caller, budget)

    def warm_threads(self, threads: int) -> None:
        """Score a request on so many threads at once.

        On CUDA, each concurrent run needs a context of its own, which is slow to make. onnxruntime
        keeps these in a pool for all threads, so the ones that will serve requests find them ready.
        """
        together = Barrier(threads)

        def score(job: Job) -> None:
            together.wait()
            job.predict(job.claim(job.size))

        for inline in (False, True):
            jobs = [
                self._assembled(_query(self.version, _SIZES[1], inline)) for _ in range(threads)
            ]
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(score, jobs))

    def _assembled(self, query: Query) -> Job:
        yield_to_requests()
        job = Job(self, Costs(Cost(), Cost(), Cost(), Cost()), query, Caller(perf_counter()))
        job.assemble()
        return job

    def _measure(self, inline: bool) -> Costs:
        """With `inline`, for candidates that are sent with features; otherwise for bare ids."""
        queries = [_query(self.version, size, inline) for size in _SIZES]
        # The sizes alternate, so that a slow moment falls on both alike.
        times = [[self._time(query) for query in queries] for _ in range(_REPEATS)]
        few, many = np.min(times, axis=0).tolist()
        pairs = zip(few, many, strict=True)
        return Costs(*(Cost.through((_SIZES[0], a), (_SIZES[1], b)) for a, b in pairs))

    def _time(self, query: Query) -> tuple[float, ...]:
        """The time of each step, in the order of `Costs`."""
        job = self._assembled(query)
        yield_to_requests()
        job.first_pass()
        job.predict(job.claim(job.size))
        return astuple(job.finish().timings)


def _query(version: Version, size: int, inline: bool) -> Query:
    reference = version.manifest.references[-1]
    table = version.tables.get(Side.ITEM)
    if inline or table is None:
        return Query.of(reference.context, list(islice(cycle(reference.candidates), size)))
    ids = table.ids.tokens
    return Query([ids[i * len(ids) // size] for i in range(size)], reference.context)
