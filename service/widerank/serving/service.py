"""One worker's state, and the one way from a query to a ranking that every protocol takes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from widerank.errors import RequestError
from widerank.pacing import Traffic, background_thread
from widerank.ranking.explain import ByHead
from widerank.ranking.query import Options, Query
from widerank.ranking.result import Result
from widerank.scheduling.caller import Caller
from widerank.scheduling.scheduler import Scheduler
from widerank.scheduling.warmup import WarmEngine
from widerank.serving.explanations import Explanations
from widerank.serving.observer import Observer
from widerank.serving.parsing import LargeRequests
from widerank.serving.rollout import Rollout
from widerank.serving.settings import Settings
from widerank.serving.shadow import Shadow
from widerank.telemetry import metrics

if TYPE_CHECKING:
    from widerank.store.store import Store

_T = TypeVar("_T")

_FLUSH_SECONDS = 0.5


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._traffic = Traffic()
        self.store = _open_store(settings)
        self.observer = Observer(settings, self.store, self._traffic)
        self.rollout = Rollout(settings, self.observer, self.store)
        self.scheduler = Scheduler(settings.thread_count, settings.threads_under_load)
        self.large_requests = LargeRequests()
        self._explanations = Explanations(self._traffic)
        self._shadow = Shadow(self._traffic)
        self._background = background_thread("background", self._traffic)
        self.recorder = metrics.Recorder()
        metrics.BUDGET.set(settings.budget_ms / 1000)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        flushing = asyncio.create_task(self._keep_metrics_current())
        try:
            with self.rollout.watching(self._traffic):
                yield
        finally:
            flushing.cancel()
            self.observer.close()
            if self.store:
                self.store.close()

    def check_size(self, candidates: int, *, or_more: bool = False) -> None:
        """`or_more` says that the request has not been counted to its end."""
        if candidates > self.settings.max_candidates:
            count = f"{candidates:,} or more" if or_more else f"{candidates:,}"
            raise RequestError(
                f"candidates: {count} were sent, and the limit is "
                f"{self.settings.max_candidates:,}; send fewer",
                "too_many_candidates",
            )

    def admit(self) -> None:
        """Raises if a request could not be ranked in time. Every protocol calls this before it
        reads a body, so that shedding is cheap."""
        self.scheduler.check_room()

    async def rank(
        self,
        query: Query,
        caller: Caller,
        budget_ms: float | None,
        *,
        live: bool = False,
        rules: bool = True,
    ) -> Result:
        """With `live`, the live version answers even if the user is in a canary.

        Without `rules`, the policy's are not applied. That is for a protocol whose answer is a
        score for each row, and so cannot drop or move any.
        """
        routes = self.rollout.routes
        loaded = routes.live if live else routes.version_for(query.context)
        query.policy = routes.policy_for(query.context)
        if query.policy and not rules:
            query.options = replace(query.options or Options(), rules=())
        with loaded as engine:
            result = await self._rank(engine, query, caller, budget_ms)
        self.observer.observe(result)
        if routes.shadow and loaded is routes.live:
            self._shadow.offer(routes.shadow, result)
        return result

    async def explain(
        self, query: Query, caller: Caller, budget_ms: float | None
    ) -> tuple[Result, list[ByHead | None]]:
        """No user sees this ranking, so it stays out of the impression log and of drift."""
        self._explanations.check_room()
        routes = self.rollout.routes
        query.policy = routes.policy_for(query.context)
        with routes.version_for(query.context) as engine:
            result = await self._rank(engine, query, caller, budget_ms, is_traffic=False)
            return result, await self._explanations.of(engine.model, result, caller)

    async def in_background(self, work: Callable[..., _T], *arguments: object) -> _T:
        """Run work that calls `yield_to_requests` often."""
        return await asyncio.wrap_future(self._background.submit(work, *arguments))

    async def _rank(
        self,
        engine: WarmEngine,
        query: Query,
        caller: Caller,
        budget_ms: float | None,
        is_traffic: bool = True,
    ) -> Result:
        if is_traffic:
            self._traffic.latest = caller.arrival
        budget = (budget_ms or self.settings.budget_ms) / 1000
        if self.store:
            query.stale = not await self.store.supply(engine, query, caller.arrival, budget)
        result, timings = await self.scheduler.rank(engine.job(query, caller, budget))
        self.recorder.record(result, timings, caller.parse_seconds, budget)
        return result

    async def _keep_metrics_current(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            self.recorder.flush()
            self.observer.refresh(self.rollout.routes.engines(), self.rollout.live)
            metrics.WAITING.set(self.scheduler.waiting)


def _open_store(settings: Settings) -> "Store | None":
    if settings.redis_url is None:
        return None
    from widerank.store.store import Store  # Only a server that uses Redis imports its client.

    return Store(settings.redis_url.get_secret_value().strip(), settings.user_cache_mb)
