"""One worker's state, and the one way from a query to a ranking that every protocol takes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import perf_counter

from starlette.requests import ClientDisconnect, Request

from widerank.api import metrics
from widerank.api.connection import Visit
from widerank.api.rollout import Rollout
from widerank.api.settings import Settings
from widerank.errors import OverloadedError, RequestError
from widerank.ranking.job import Job
from widerank.ranking.query import Query
from widerank.ranking.scheduler import Scheduler

_FLUSH_SECONDS = 0.5
_LEAST_LAG = 0.005  # A request that waited less for the event loop shows no overload.


class Service:
    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self.settings = settings
        self.rollout = Rollout(settings, shared)
        self.scheduler = Scheduler(settings.thread_count)
        self.recorder = metrics.Recorder()
        metrics.BUDGET.set(settings.budget_ms / 1000)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        flushing = asyncio.create_task(self._keep_metrics_current())
        try:
            yield
        finally:
            flushing.cancel()

    def check_size(self, candidates: int) -> None:
        if candidates > self.settings.max_candidates:
            raise RequestError(
                f"candidates: {candidates:,} were sent, and the limit is "
                f"{self.settings.max_candidates:,}; send fewer",
                "too_many_candidates",
            )

    async def rank(
        self, query: Query, visit: Visit, budget_ms: float | None, parse_seconds: float
    ) -> Job:
        """The finished job: its `ranking` is the answer."""
        budget = (budget_ms or self.settings.budget_ms) / 1000
        lag = perf_counter() - parse_seconds - (visit.received or visit.arrival)
        if lag > max(budget, _LEAST_LAG):
            raise OverloadedError("the budget ran out behind other requests; retry later")
        engine = self.rollout.engine_for(query.context)
        visit.job = job = Job(engine, query, visit.request_id, visit.arrival, budget)
        await self._finish(job)
        self.recorder.record(job, parse_seconds)
        return job

    async def _finish(self, job: Job) -> None:
        if self.scheduler.is_brief(job):
            self.scheduler.run(job)
            return
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        job.on_done = lambda _: loop.call_soon_threadsafe(done.set)
        self.scheduler.submit(job)
        await done.wait()
        if job.abandoned:
            raise ClientDisconnect
        if job.error:
            raise job.error

    async def _keep_metrics_current(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            self.recorder.flush()
            metrics.WAITING.set(self.scheduler.waiting)


def service_of(request: Request) -> Service:
    service: Service = request.scope["state"]["service"]
    return service
