"""One worker's state, and the one way from a query to a ranking that every protocol takes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from threading import get_ident
from time import perf_counter
from typing import TYPE_CHECKING

from starlette.requests import ClientDisconnect, Request

from widerank.errors import RequestError
from widerank.ranking.engine import Engine
from widerank.ranking.query import Query
from widerank.scheduling.job import Job
from widerank.scheduling.scheduler import Scheduler
from widerank.serving.observer import Observer
from widerank.serving.rollout import Rollout
from widerank.serving.settings import Settings
from widerank.serving.shadow import Shadow
from widerank.serving.spare import SpareTime
from widerank.telemetry import metrics
from widerank.transports.http.server.connection import RequestInfo

if TYPE_CHECKING:
    from widerank.store.store import Store

_FLUSH_SECONDS = 0.5


class Service:
    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self.settings = settings
        self.observer = Observer(settings, shared)
        self.store = _open_store(settings)
        self.rollout = Rollout(settings, shared, self.store)
        self.scheduler = Scheduler(settings.thread_count)
        self.spare = SpareTime(self.scheduler)
        self._shadow = Shadow(self.scheduler)
        self.recorder = metrics.Recorder()
        metrics.BUDGET.set(settings.budget_ms / 1000)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.scheduler.take_turns_with(asyncio.get_running_loop())
        flushing = asyncio.create_task(self._keep_metrics_current())
        try:
            with self.rollout.watching():
                yield
        finally:
            flushing.cancel()
            self.observer.close()
            if self.store:
                self.store.close()

    def check_size(self, candidates: int) -> None:
        if candidates > self.settings.max_candidates:
            raise RequestError(
                f"candidates: {candidates:,} were sent, and the limit is "
                f"{self.settings.max_candidates:,}; send fewer",
                "too_many_candidates",
            )

    async def rank(
        self,
        query: Query,
        info: RequestInfo,
        budget_ms: float | None,
        parse_seconds: float,
        *,
        engine: Engine | None = None,
        shown: bool = True,
    ) -> Job:
        """The finished job: its `ranking` is the answer. `engine` overrides the routing. An
        answer that is not `shown` to a user is kept out of the impression log and of drift."""
        budget = (budget_ms or self.settings.budget_ms) / 1000
        engine = engine or self.rollout.engine_for(query.context)
        info.job = job = Job(engine, query, info.request_id, info.arrival, budget)
        sure = not self.store or await self.store.supply(engine, query, info.arrival, budget)
        await self._finish(job)
        if not sure:
            job.ranking.degraded.append("store")
        self.recorder.record(job, parse_seconds)
        if shown:
            self.observer.observe(job)
            self.spare.last_ranked = perf_counter()
            if (routes := self.rollout.routes).shadow and engine is routes.live:
                self._shadow.offer(routes.shadow, job)
        return job

    async def _finish(self, job: Job) -> None:
        self.scheduler.try_here(job)
        if job.open:
            loop, done, here = asyncio.get_running_loop(), asyncio.Event(), get_ident()
            job.on_done = lambda _: (
                done.set() if get_ident() == here else loop.call_soon_threadsafe(done.set)
            )
            self.scheduler.submit(job)
            await done.wait()
        job.raise_error()
        if job.abandoned:
            raise ClientDisconnect

    async def _keep_metrics_current(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            self.recorder.flush()
            self.observer.refresh(self.rollout.routes.engines())
            metrics.WAITING.set(self.scheduler.waiting)


def _open_store(settings: Settings) -> "Store | None":
    if settings.redis_url is None:
        return None
    from widerank.store.store import Store  # Only a server that uses Redis imports its client.

    return Store(settings.redis_url.get_secret_value().strip(), settings.user_cache_mb)


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service
