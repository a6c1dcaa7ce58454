"""The engine, for Python callers."""

import math
import os
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from widerank.errors import RequestError
from widerank.ranking.answer import Ranking
from widerank.ranking.engine import EngineOptions
from widerank.ranking.query import Candidates, Query
from widerank.repository.repository import Repository
from widerank.runtime.cores import usable_cores
from widerank.runtime.sessions import Provider
from widerank.scheduling.caller import Caller, new_request_id
from widerank.scheduling.scheduler import Scheduler
from widerank.scheduling.warmup import WarmEngine

_SCALARS = frozenset([str, int, float, bool, type(None)])


def _plain(value: Any) -> Any:
    """With numpy's and dataframes' arrays and scalars as Python's own, wherever they stand."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        if _SCALARS.issuperset(map(type, value.values())):
            return value
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple | range | Set | Iterator):
        values = list(value)
        return values if _SCALARS.issuperset(map(type, values)) else list(map(_plain, values))
    return value.tolist() if hasattr(value, "tolist") else value


class Ranker:
    """One version of a model. Any number of threads may call `rank` at once."""

    def __init__(self, engine: WarmEngine, threads: int) -> None:
        self.engine = engine
        self._scheduler = Scheduler(threads)

    @classmethod
    def load(
        cls,
        models: str | os.PathLike[str],
        version: int | None = None,
        *,
        threads: int | None = None,
        provider: Provider = "cpu",
        exact: bool = False,
    ) -> Self:
        """Load a repository's live version, or the one given.

        A large request is scored on up to `threads` threads, by default one for each usable
        core. With `exact`, fp32 is used even if the version has int8 graphs.
        """
        repository = Repository(Path(models))
        engine = WarmEngine(repository.open(version), EngineOptions(provider, exact))
        engine.assembler.accept(repository.feature_names())
        return cls(engine, threads or usable_cores())

    @property
    def version(self) -> int:
        return self.engine.number

    def rank(
        self,
        context: Mapping[str, object] | None = None,
        candidates: Candidates = (),
        top_k: int | None = None,
        budget_ms: float | None = None,
    ) -> Ranking:
        """Rank as `POST /v1/rank` does, except that there is no budget unless one is given."""
        arrival = perf_counter()
        if budget_ms is not None and not budget_ms > 0:
            raise RequestError(f"budget_ms is {budget_ms}; give more than 0, or None for no budget")
        query = Query.of(
            _plain(context or {}),
            _plain(candidates),
            top_k,
            self.engine.version.encoder.spec.item_id,
        )
        seconds = math.inf if budget_ms is None else budget_ms / 1000
        job = self.engine.job(query, Caller(arrival, new_request_id()), seconds)
        return self._scheduler.run(job).result.ranking
