"""Runs a new engine before it takes traffic, so that its first request is not a slow one."""

from itertools import cycle, islice

import numpy as np

from widerank.features.spec import Side
from widerank.pacing import yield_to_requests
from widerank.ranking.engine import Engine, EngineOptions
from widerank.ranking.query import Query
from widerank.repository.version import Version
from widerank.scheduling.costs import Cost, Costs
from widerank.scheduling.job import Job

_SIZES = (8, 256)
_REPEATS = 3


def warmed(version: Version, options: EngineOptions) -> Engine:
    """An engine that has scored requests of each kind, and knows what they cost here."""
    engine = Engine(version, options)
    for inline in engine.costs:
        queries = [_query(version, size, inline) for size in _SIZES]
        # In turns, so that a slow moment falls on both sizes alike.
        times = [[_measure(engine, query) for query in queries] for _ in range(_REPEATS)]
        few, many = np.min(times, axis=0).tolist()
        lines = (
            Cost.through((_SIZES[0], a), (_SIZES[1], b)) for a, b in zip(few, many, strict=True)
        )
        engine.costs[inline] = Costs(*lines)
    return engine


def _query(version: Version, size: int, inline: bool) -> Query:
    reference = version.manifest.references[-1]
    table = version.tables.get(Side.ITEM)
    if inline or table is None:
        return Query.of(reference.context, list(islice(cycle(reference.candidates), size)))
    ids = table.ids.tokens
    return Query([ids[i * len(ids) // size] for i in range(size)], reference.context)


def _measure(engine: Engine, query: Query) -> list[float]:
    """The time of each step, in the order of `Costs`."""
    yield_to_requests()
    job = Job(engine, query)
    job.encode()
    yield_to_requests()
    job.shortlist()
    job.score(job.claim(job.size))
    job.answer()
    return [job.encode_seconds, job.first_pass_seconds, job.model_seconds, job.answer_seconds]
