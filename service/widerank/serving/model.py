"""One model of a worker, and the one way from a query to a ranking that every protocol takes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from widerank.pacing import Traffic
from widerank.ranking.explain import ByHead
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.repository.policy import Policy
from widerank.scheduling.scheduler import Scheduler
from widerank.scheduling.warmup import WarmEngine
from widerank.serving.canary_events import count_canary_events
from widerank.serving.explanations import Explanations
from widerank.serving.feedback import Feedback
from widerank.serving.observer import Observer
from widerank.serving.parsing import LargeRequests
from widerank.serving.rollout import Rollout
from widerank.serving.settings import Settings
from widerank.serving.shadow import Shadow
from widerank.serving.trending import Trending
from widerank.signals.event_log import Batch
from widerank.telemetry import metrics
from widerank.telemetry.record import RequestRecord

if TYPE_CHECKING:
    from widerank.store.store import Store


class ServedModel:
    """Whatever can fill up or fail is here, so that it does so for one model only."""

    def __init__(
        self,
        settings: Settings,
        place: int,
        scheduler: Scheduler,
        store: "Store | None",
        traffic: Traffic,
    ) -> None:
        """`place` is its index in `settings.sources`. It loads nothing until `rollout.start`."""
        source = settings.sources[place]
        self.name, self.given_name = source.name, source.given_name
        self.observer = Observer(settings, source, store, traffic)
        self.rollout = Rollout(settings, source, self.observer, store)
        self.large_requests = LargeRequests(len(settings.sources))
        self.recorder = metrics.Recorder(self.given_name)
        self.trending = Trending(self.name)
        self._place = place
        self._scheduler = scheduler
        self._store = store
        self._traffic = traffic
        self._budget_ms = settings.budget_ms
        self._explanations = Explanations(traffic)
        self._shadow = Shadow(traffic, self.given_name)

    @contextmanager
    def running(self, share_names: Callable[[], None]) -> Iterator[None]:
        try:
            with self.rollout.watching(self._traffic, share_names):
                yield
        finally:
            self.observer.close()

    def admit(self) -> None:
        """Raises if a request could not be ranked in time. Every protocol calls this as soon as
        it knows the model, and before it parses the candidates, so that shedding is cheap."""
        self._scheduler.check_room(self._place)

    async def rank(
        self,
        query: Query,
        caller: RequestRecord,
        budget_ms: float | None,
        *,
        live: bool = False,
        only_filters: bool = False,
    ) -> Result:
        """With `live`, the live version answers even if the user is in a canary.

        With `only_filters`, the policy's other rules are not applied. That is for a protocol
        whose answer is a score for each row: it can mark a row as dropped, but cannot move one.
        """
        routes = self.rollout.routes
        loaded = routes.live if live else routes.version_for(query.context)
        query.policy = routes.policy_for(query.context)
        if query.policy and only_filters:
            query.policy = _with_only_filters(query.policy)
        with loaded as engine:
            result = await self._rank(engine, query, caller, budget_ms)
        self.observer.observe(result)
        if routes.shadow and loaded is routes.live:
            self._shadow.offer(routes.shadow, result)
        return result

    async def explain(
        self, query: Query, caller: RequestRecord, budget_ms: float | None
    ) -> tuple[Result, list[ByHead | None]]:
        """No user sees this ranking, so it stays out of the impression log and of drift."""
        self._explanations.check_room()
        routes = self.rollout.routes
        query.policy = routes.policy_for(query.context)
        with routes.version_for(query.context) as engine:
            result = await self._rank(engine, query, caller, budget_ms, is_traffic=False)
            return result, await self._explanations.of(engine.model, result, caller)

    def may_take(self, event: str | None) -> bool:
        """Whether feedback could be for this model. Until it has loaded, any could."""
        if event is None or not self.rollout.started:
            return True
        return self.observer.heads(self.rollout.live).knows(event)

    async def summarise_feedback(self, sent: Sequence[Feedback], batches: Sequence[Batch]) -> None:
        """For the console and the metrics. `batches` are the events of what was `sent`."""
        routes = self.rollout.routes
        if routes.live.engine.version.signals:
            await self.trending.remember(sent)
        await count_canary_events(self.given_name, routes, sent, batches)

    def refresh_metrics(self) -> None:
        self.recorder.flush()
        if self.rollout.started:
            self.observer.refresh(self.rollout.routes.engines(), self.rollout.live)
        metrics.WAITING.labels(self.given_name).set(self._scheduler.waiting(self._place))

    async def _rank(
        self,
        engine: WarmEngine,
        query: Query,
        caller: RequestRecord,
        budget_ms: float | None,
        is_traffic: bool = True,
    ) -> Result:
        if is_traffic:
            self._traffic.latest = caller.arrival
        budget = (budget_ms or self._budget_ms) / 1000
        if self._store:
            query.stale = not await self._store.supply(engine, query, caller.arrival, budget)
        result, timings = await self._scheduler.rank(engine.job(query, caller, budget), self._place)
        result.ranking.model = self.given_name or None
        caller.result, caller.timings = result, timings
        self.recorder.record(result, timings, caller.parse_seconds, budget)
        return result


@lru_cache(64)
def _with_only_filters(policy: Policy) -> Policy:
    return replace(policy, rules=policy.filters())
