"""The versions that this worker has loaded, kept in step with the repository's routing."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import msgspec

from widerank.errors import RepositoryError, UnavailableError
from widerank.pacing import Traffic, enter_background, yield_to_requests
from widerank.ranking.engine import Engine, EngineOptions
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.storage import ROUTING_FILE
from widerank.repository.storage.mirror import Mirror
from widerank.scheduling.warmup import WarmEngine
from widerank.serving.loaded import Loaded
from widerank.serving.loader import Loader
from widerank.serving.memory import release_unused
from widerank.serving.mirrors import vocabulary_cache
from widerank.serving.observer import Observer
from widerank.serving.routes import Routes
from widerank.serving.settings import Settings
from widerank.serving.sources import ModelSource
from widerank.store.schema import Schema
from widerank.telemetry.logs import model_log
from widerank.telemetry.metrics import count_loaded, drop_series
from widerank.telemetry.rollouts import WorkerRouting, count_refusals, publish_routing

if TYPE_CHECKING:
    from widerank.store.store import Store

_POLL_SECONDS = 0.25
_POLLS_PER_LISTING = 4
_RETIRED_WITH_METRICS = 5  # So many stay in /metrics, for their last counts to be scraped.


State = Literal["ready", "refusing", "unavailable"]
"""A model that is `refusing` serves, but not all that its repository asks."""


class Refusal(msgspec.Struct, frozen=True):
    """Why a worker is not serving what the repository asks. No version means the routing file."""

    version: int | None
    reason: str


class Rollout:
    def __init__(
        self, settings: Settings, source: ModelSource, observer: Observer, store: "Store | None"
    ) -> None:
        self._vocabularies = vocabulary_cache(settings, source)
        cache = self._vocabularies.fill if self._vocabularies else None
        self._mirror = Mirror(source.url, source.path.parent, cache) if source.url else None
        self.repository = Repository(source.url or source.path, self._mirror)
        self.refusals: tuple[Refusal, ...] = ()
        self.schema = Schema(collected=tuple(settings.collected))
        cache_mb = settings.item_cache_mb // len(settings.sources)
        exact = settings.precision == "fp32"
        options = EngineOptions(settings.provider, exact, cache_mb, settings.thread_count)
        self._model_name, self._folder = source.given_name, source.path
        self._log = model_log(__name__, source.given_name)
        self._loader = Loader(self.repository, options, store, observer, source)
        self._routes: Routes | None = None
        self._retired: list[Loaded] = []
        self._past: list[int] = []
        self._unrouted: dict[int, Loaded] = {}
        """Versions that do not fit the policies, kept so that each poll need not load them."""

    def start(self) -> None:
        """Load what is routed, or raise. If it raises, `watching` goes on trying."""
        try:
            if (problem := self._refresh_mirror()) and not self.repository.routing().live:
                raise RepositoryError(problem)
            routes = self._with_policies(Loaded(self._last_good()), self.repository.routing())
            self._switch(routes)
        except (RepositoryError, OSError) as error:
            self._report((Refusal(None, str(error)),))
            # A row of live features may have this model's names beside another's.
            with suppress(OSError):
                self._accept_names(None)
            raise RepositoryError(str(error)) from error
        self._follow_routing()

    @property
    def started(self) -> bool:
        return self._routes is not None

    @property
    def routes(self) -> Routes:
        if self._routes is None:
            raise UnavailableError(
                f"model {self._model_name!r} has no version loaded: {self.refusals[0].reason}"
            )
        return self._routes

    @property
    def state(self) -> State:
        if not self.started:
            return "unavailable"
        return "refusing" if self.refusals else "ready"

    @property
    def live(self) -> Engine:
        return self.routes.live.engine

    @contextmanager
    def watching(self, traffic: Traffic, share_names: Callable[[], None]) -> Iterator[None]:
        """`share_names` is called whenever `schema` has been brought up to date."""
        stopped = threading.Event()
        thread = threading.Thread(None, self._watch, "rollout", [stopped, traffic, share_names])
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()  # onnxruntime aborts a process that exits in the middle of a load.

    def _last_good(self) -> WarmEngine:
        """The live version; if that is refused, the latest that was live before and is not."""
        try:
            return self._loader.engine(self.repository.live())
        except RepositoryError:
            for number in dict.fromkeys(reversed(self.repository.routing().history)):
                with suppress(RepositoryError):
                    return self._loader.engine(number)
            raise

    def _watch(
        self, stopped: threading.Event, traffic: Traffic, share_names: Callable[[], None]
    ) -> None:
        enter_background(traffic)
        polls = 0
        while not stopped.wait(_POLL_SECONDS):
            try:
                listing = (polls := polls + 1) % _POLLS_PER_LISTING == 0
                if self.started:
                    self._free_retired()
                    self._follow_routing()
                elif listing:
                    with suppress(RepositoryError):
                        self.start()
                if listing:
                    if self.started:
                        self._accept_names(self.routes)
                        self._renew_vocabularies()
                    share_names()
            except Exception:
                self._log.exception("the repository could not be followed; trying again")

    def _follow_routing(self) -> None:
        problem = self._refresh_mirror()
        refusals = [Refusal(None, problem)] if problem else []
        try:
            routing = self.repository.routing()
            if routing.live is None:
                path = self._folder / ROUTING_FILE
                fault = "names no live version" if path.exists() else "is missing"
                raise RepositoryError(f"{path} {fault}; restore it, or check the mount")
        except RepositoryError as error:
            routing = self.routes.routing()
            refusals.append(Refusal(None, str(error)))
        engines = self._unrouted | self.routes.loaded()
        for number in routing.roles().values():
            try:
                engines[number] = engines.get(number) or Loaded(self._loader.engine(number))
                self._loader.check_unchanged(engines[number].engine)
            except RepositoryError as error:
                refusals.append(Refusal(number, str(error)))
        try:
            routes = self._with_policies(engines.get(routing.live or 0, self.routes.live), routing)
        except RepositoryError as error:
            routes = self.routes
            refusals.append(Refusal(None, str(error)))
        else:
            if (canary := routing.canary) and (
                loaded := _if_it_fits(engines.get(canary.version), routes, refusals)
            ):
                routes = replace(routes, canary=(loaded, canary))
            shadow = _if_it_fits(engines.get(routing.shadow or 0), routes, refusals)
            routes = replace(routes, shadow=shadow)
        wanted = set(routing.roles().values()).difference(routes.loaded())
        self._unrouted = {number: engines[number] for number in wanted & engines.keys()}
        if routes != self.routes:
            self._switch(routes)
        self._report(tuple(refusals))
        # An outage of the bucket is no answer to a rollout, so `--wait` must go on waiting.
        is_outage = problem or any(map(self._loader.awaits_bucket, routing.roles().values()))
        self._publish(refused=routing if refusals and not is_outage else None)

    def _refresh_mirror(self) -> str | None:
        """Why the mirror may be out of date, if there is one and it may be."""
        try:
            return self._mirror.refresh() if self._mirror else None
        except OSError as error:
            return f"cannot update {self._folder} ({error.strerror}); check its disk"

    def _renew_vocabularies(self) -> None:
        if self._vocabularies:
            engines = self.routes.engines().values()
            self._vocabularies.renew(engine.version.manifest for engine in engines)

    def _publish(self, refused: Routing | None) -> None:
        served = self.routes.routing().checksum(self.live.version.manifest.created)
        publish_routing(
            self._model_name, WorkerRouting(served, refused.checksum() if refused else 0)
        )

    def _with_policies(self, live: Loaded, routing: Routing) -> Routes:
        """Raises if the routed policies cannot be read, or the version cannot rank by them."""
        policy = self.repository.policy(routing.policy) if routing.policy else None
        routes = Routes(live, policy=policy)
        if canary := routing.policy_canary:
            routes = replace(routes, policy_canary=(self.repository.policy(canary.policy), canary))
        live.engine.scope.require(routes.policies())
        return routes

    def _switch(self, routes: Routes) -> None:
        self._accept_names(routes)
        earlier, self._routes = self._routes or routes, routes
        for engine in routes.engines().values():
            count_loaded(self._model_name, engine, loaded=True)
        for number, loaded in earlier.loaded().items():
            if number not in routes.engines():
                count_loaded(self._model_name, loaded.engine, loaded=False)
                self._retired.append(loaded)
                self._past.append(number)
        self._past = [number for number in self._past if number not in routes.engines()]
        while len(self._past) > _RETIRED_WITH_METRICS:
            drop_series(self._model_name, self._past.pop(0))
        roles = routes.routing().roles().items()
        served = [f"version {number} as {role}" for role, number in roles]
        served += [f"policy {policy.number}" for policy in routes.policies()]
        self._log.info("serving %s", ", ".join(served))

    def _report(self, refusals: tuple[Refusal, ...]) -> None:
        for refusal in set(refusals).difference(self.refusals):
            if self.started:
                what = f"version {refusal.version}" if refusal.version else "the routing"
                serving = self.live.number
                self._log.error("refused %s: %s; version %d serves", what, refusal.reason, serving)
            elif self._model_name:  # With no name it is the only model, and the server exits.
                self._log.error("no version can be loaded: %s", refusal.reason)
        self.refusals = refusals
        count_refusals(self._model_name, len(refusals))

    def _accept_names(self, routes: Routes | None) -> None:
        engines, policies = (routes.engines(), routes.policies()) if routes else ({}, [])
        loaded = {n: engine.version.manifest.spec for n, engine in engines.items()}
        stored = self._loader.specs().items()
        specs = (*loaded.values(), *(spec for number, spec in stored if number not in loaded))
        routed = (name for policy in policies for name in policy.inputs)
        inputs = tuple(dict.fromkeys([*self.repository.policy_inputs(), *routed]))
        schema = Schema(specs, self.schema.collected, inputs)
        if schema != self.schema or routes is not self._routes:
            self.schema = schema
            for engine in engines.values():
                engine.assembler.accept(self.schema.names())

    def _free_retired(self) -> None:
        before = len(self._retired)
        self._retired = [loaded for loaded in self._retired if loaded.in_use]
        if len(self._retired) < before:
            yield_to_requests()
            release_unused()


def _if_it_fits(loaded: Loaded | None, routes: Routes, refusals: list[Refusal]) -> Loaded | None:
    """A canary or a shadow, unless it cannot rank by the policies in force."""
    if loaded:
        try:
            loaded.engine.scope.require(routes.policies())
        except RepositoryError as error:
            refusals.append(Refusal(loaded.engine.number, str(error)))
            return None
    return loaded
