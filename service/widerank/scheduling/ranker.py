"""The engine, for Python callers."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import msgspec

from widerank.errors import RequestError
from widerank.ranking.answer import Ranking
from widerank.ranking.engine import EngineOptions
from widerank.ranking.query import Candidates, Options, Query
from widerank.repository.policy import NameList, Policy, Rules
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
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


def _checked(name: str, value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass  # It may hold numpy's scalars.
    try:
        return msgspec.convert(_plain(value), kind)
    except msgspec.ValidationError as error:
        raise RequestError(f"{name}: {error}") from None


class Ranker:
    """One version of a model. Any number of threads may call `rank` at once."""

    def __init__(self, engine: WarmEngine, threads: int, policy: Policy | None = None) -> None:
        self.engine = engine
        self._policy = policy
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
        """Load a repository's live version and policy; or else the version given, with no policy.

        A large request is scored on up to `threads` threads, by default one for each usable
        core. With `exact`, fp32 is used even if the version has int8 graphs.
        """
        repository = Repository(Path(models))
        routing = repository.routing() if version is None else Routing()
        policy = repository.policy(routing.policy) if routing.policy else None
        threads = threads or usable_cores()
        engine = WarmEngine(
            repository.open(version), EngineOptions(provider, exact, threads=threads)
        )
        engine.scope.require([policy] if policy else [])
        engine.assembler.accept(repository.feature_names())
        return cls(engine, threads, policy)

    @property
    def version(self) -> int:
        return self.engine.number

    def rank(
        self,
        context: Mapping[str, object] | None = None,
        candidates: Candidates = (),
        top_k: int | None = None,
        budget_ms: float | None = None,
        *,
        score: str | None = None,
        rules: Sequence[Mapping[str, object]] | None = None,
        return_features: Sequence[str] = (),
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
        query.policy = self._policy
        if score is not None or rules is not None or return_features:
            query.options = Options(
                _checked("score", score, str | None),
                _checked("rules", rules, Rules | None),
                _checked("return_features", return_features, NameList),
                may_read_users=True,
            )
        seconds = math.inf if budget_ms is None else budget_ms / 1000
        job = self.engine.job(query, Caller(arrival, new_request_id()), seconds)
        return self._scheduler.run(job).result.ranking
