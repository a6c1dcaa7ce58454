"""One worker's state: its models by name, and what they share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

from widerank.errors import RequestError, UnknownModelError, quoted
from widerank.pacing import Traffic, background_thread
from widerank.runtime.sessions import require
from widerank.scheduling.scheduler import Scheduler
from widerank.serving.feedback import Feedback
from widerank.serving.keys import Keys
from widerank.serving.model import ServedModel
from widerank.serving.settings import Settings
from widerank.serving.sources import require_any
from widerank.serving.tls import watch_certificate
from widerank.store.schema import Schema
from widerank.telemetry import metrics
from widerank.telemetry.traces import open_tracer

if TYPE_CHECKING:
    from widerank.store.store import Store

_T = TypeVar("_T")

_FLUSH_SECONDS = 0.5
_REREAD_SECONDS = 1


class Service:
    def __init__(self, settings: Settings) -> None:
        """Loads every model that can be loaded, and raises if none can."""
        require(settings.provider)
        self.settings = settings
        self.keys = Keys(settings)
        self.certificate = watch_certificate(settings)
        self.watched_files = [files for files in (self.keys.file, self.certificate) if files]
        self.tracer = open_tracer()
        self.store = _open_store(settings)
        traffic, count = Traffic(), len(settings.sources)
        scheduler = Scheduler(settings.thread_count, settings.threads_under_load, count)
        self.models = {
            source.name: ServedModel(settings, place, scheduler, self.store, traffic)
            for place, source in enumerate(settings.sources)
        }
        self.default = self.models[settings.sources[0].name]
        self.has_several = count > 1
        self.schema = Schema()
        """What users' and items' live features may be, which is what any model knows."""
        self._background = background_thread("background", traffic)
        require_any(settings.sources, lambda source: self.models[source.name].rollout.start())
        self._share_names()
        metrics.BUDGET.set(settings.budget_ms / 1000)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with ExitStack() as stack:
            if self.tracer:
                stack.callback(self.tracer.close)
            if self.store:
                stack.callback(self.store.close)
            for model in self.models.values():
                stack.enter_context(model.running(self._share_names))
            stack.callback(asyncio.create_task(self._keep_metrics_current()).cancel)
            if self.watched_files:
                stack.callback(asyncio.create_task(self._keep_secrets_current()).cancel)
            yield

    def model(self, name: str | None) -> ServedModel:
        """By default the first."""
        if name is None:
            return self.default
        if model := self.models.get(name):
            return model
        known = ", ".join(map(repr, self.models))
        hint = f"name one of {known}" if self.has_several else f"the only one is {known}"
        raise UnknownModelError(f"there is no model {quoted(name)}; {hint}")

    def check_size(self, candidates: int, *, or_more: bool = False) -> None:
        """`or_more` says that the request has not been counted to its end."""
        if candidates > self.settings.max_candidates:
            count = f"{candidates:,} or more" if or_more else f"{candidates:,}"
            raise RequestError(
                f"candidates: {count} were sent, and the limit is "
                f"{self.settings.max_candidates:,}; send fewer",
                "too_many_candidates",
            )

    async def take_feedback(self, sent: Sequence[Feedback]) -> None:
        """Returns once what names a request is on disk. If it raises, no signal has moved."""
        places: dict[ServedModel, list[int]] = {}
        by_event: dict[str | None, ServedModel] = {}
        for place, feedback in enumerate(sent):
            if feedback.model is not None or not self.has_several:
                model = self.model(feedback.model)
            elif feedback.event in by_event:
                model = by_event[feedback.event]
            else:
                model = by_event[feedback.event] = self._only_model_taking(feedback.event, place)
            places.setdefault(model, []).append(place)
        checked = {
            model.observer: await model.observer.check_feedback(sent, chosen, model.rollout.live)
            for model, chosen in places.items()
        }
        for observer, taken in checked.items():
            await observer.log_feedback(taken)
        for observer, taken in checked.items():
            observer.count_feedback(taken)
        for model, chosen in places.items():
            pieces = [sent[place] for place in chosen]
            await model.summarise_feedback(pieces, checked[model.observer].batches)

    async def in_background(self, work: Callable[..., _T], *arguments: object) -> _T:
        """Run work that calls `yield_to_requests` often."""
        return await asyncio.wrap_future(self._background.submit(work, *arguments))

    def _only_model_taking(self, event: str | None, place: int) -> ServedModel:
        """A guess would teach one model another's traffic, and leave the other without labels."""
        possible = [model for model in self.models.values() if model.may_take(event)]
        if len(possible) == 1:
            return possible[0]
        if not possible:
            raise RequestError(f"[{place}].event: no model predicts {quoted(event)}")
        names = " or ".join(repr(model.name) for model in possible)
        raise RequestError(
            f"[{place}].model: this event could be for {names}; "
            "send the `model` of the answer that it is about"
        )

    def _share_names(self) -> None:
        """Each model's rollout calls this about once a second, on its own thread."""
        schema = Schema.joined([model.rollout.schema for model in self.models.values()])
        if schema != self.schema:
            self.schema = schema
        if self.store:
            self.store.renew(self.schema)

    async def _keep_metrics_current(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            for model in self.models.values():
                model.refresh_metrics()

    async def _keep_secrets_current(self) -> None:
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            for files in self.watched_files:
                await asyncio.to_thread(files.refresh)


def _open_store(settings: Settings) -> "Store | None":
    if settings.redis_url is None:
        return None
    from widerank.store.store import Store  # Only a server that uses Redis imports its client.

    return Store(
        settings.redis_url.get_secret_value().strip(), settings.user_cache_mb, settings.redis_prefix
    )
