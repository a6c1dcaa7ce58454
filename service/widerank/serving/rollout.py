"""The versions that this worker has loaded, and which of them answers a request."""

import logging
import random
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from prometheus_client import Gauge

from widerank.errors import RepositoryError
from widerank.pacing import pace_this_thread, yield_to_requests
from widerank.ranking.engine import Engine, EngineOptions
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, Routing
from widerank.runtime.sessions import require
from widerank.serving.loader import Loader
from widerank.serving.memory import release_unused
from widerank.serving.priority import lower_priority, quick_switches
from widerank.serving.settings import Settings
from widerank.store.schema import Schema
from widerank.telemetry.metrics import count_loaded, forget

if TYPE_CHECKING:
    from widerank.store.store import Store

_POLL_SECONDS = 0.25
_POLLS_PER_LISTING = 4
_RETIRED_WITH_METRICS = 5  # So many stay in /metrics, for their last counts to be scraped.

_REFUSALS = Gauge(
    "widerank_rollout_refusals",
    "Routed versions, or routing files, that a worker refuses at present.",
    multiprocess_mode="livemax",
)

_log = logging.getLogger(__name__)


class Refusal(msgspec.Struct, frozen=True):
    """Why a worker is not serving what the repository asks. No version means the routing file."""

    version: int | None
    reason: str


@dataclass(frozen=True)
class Routes:
    """Replaced whole, so that a request never sees half of a change."""

    live: Engine
    canary: tuple[Engine, Canary] | None = None
    shadow: Engine | None = None

    def engines(self) -> dict[int, Engine]:
        engines = (self.live, self.canary[0] if self.canary else None, self.shadow)
        return {engine.number: engine for engine in engines if engine}

    def routing(self) -> Routing:
        canary = self.canary[1] if self.canary else None
        shadow = self.shadow.number if self.shadow else None
        return Routing(self.live.number, canary=canary, shadow=shadow)


class Rollout:
    def __init__(self, settings: Settings, shared: Path | None, store: "Store | None") -> None:
        """Load what is routed, or raise. `shared` is a folder of this server's workers."""
        require(settings.provider)
        self.repository = Repository(settings.models)
        self.refusals: tuple[Refusal, ...] = ()
        self.schema = Schema(collected=tuple(settings.collected))
        options = EngineOptions(
            settings.provider, settings.precision == "fp32", settings.item_cache_mb, shared
        )
        self._store = store
        self._loader = Loader(self.repository, options, store)
        self._retired: list[Engine] = []
        self._past: list[int] = []
        self.routes = Routes(self._last_good())
        self._switch(self.routes)
        self._follow_routing()
        self._follow_names()

    @property
    def live(self) -> Engine:
        return self.routes.live

    def engine_for(self, context: Mapping[str, object]) -> Engine:
        routes = self.routes
        if routes.canary is None:
            return routes.live
        engine, canary = routes.canary
        if routes.live.version.manifest.spec.user_id is None:
            return engine if random.random() < canary.share else routes.live
        user = routes.live.assembler.user_id(context)
        return engine if user and canary.takes(user) else routes.live

    @contextmanager
    def watching(self) -> Iterator[None]:
        stopped = threading.Event()
        thread = threading.Thread(target=self._watch, args=[stopped], name="rollout")
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()  # onnxruntime aborts a process that exits in the middle of a load.

    def _last_good(self) -> Engine:
        """The live version; if that is refused, the latest that was live before and is not."""
        try:
            return self._loader.engine(self.repository.live())
        except RepositoryError:
            for number in dict.fromkeys(reversed(self.repository.routing().history)):
                with suppress(RepositoryError):
                    return self._loader.engine(number)
            raise

    def _watch(self, stopped: threading.Event) -> None:
        lower_priority()
        pace_this_thread()
        polls = 0
        while not stopped.wait(_POLL_SECONDS):
            try:
                with quick_switches():
                    self._free_retired()
                    self._follow_routing()
                    if (polls := polls + 1) % _POLLS_PER_LISTING == 0:
                        self._follow_names()
            except Exception:
                _log.exception("the repository could not be followed; trying again")

    def _follow_routing(self) -> None:
        refusals = []
        try:
            routing = self.repository.routing()
            if routing.live is None:
                raise RepositoryError(f"{self.repository.root} names no live version any more")
        except RepositoryError as error:
            routing = self.routes.routing()
            refusals.append(Refusal(None, str(error)))
        engines = self.routes.engines()
        for number in routing.roles().values():
            try:
                engines[number] = engines.get(number) or self._loader.engine(number)
                self._loader.check_unchanged(engines[number])
            except RepositoryError as error:
                refusals.append(Refusal(number, str(error)))
        canary = routing.canary
        routes = Routes(
            engines.get(routing.live or 0, self.live),
            (engines[canary.version], canary) if canary and canary.version in engines else None,
            engines.get(routing.shadow or 0),
        )
        if routes != self.routes:
            self._switch(routes)
        self._report(tuple(refusals))

    def _switch(self, routes: Routes) -> None:
        self._accept_names(routes)
        earlier, self.routes = self.routes, routes
        for engine in routes.engines().values():
            count_loaded(engine, loaded=True)
        for number, engine in earlier.engines().items():
            if number not in routes.engines():
                count_loaded(engine, loaded=False)
                engine.retire()
                self._retired.append(engine)
                self._past.append(number)
        self._past = [number for number in self._past if number not in routes.engines()]
        while len(self._past) > _RETIRED_WITH_METRICS:
            forget(self._past.pop(0))
        roles = routes.routing().roles().items()
        _log.info("serving %s", ", ".join(f"version {n} as {role}" for role, n in roles))

    def _report(self, refusals: tuple[Refusal, ...]) -> None:
        for refusal in set(refusals).difference(self.refusals):
            what = f"version {refusal.version}" if refusal.version else "the routing"
            _log.error("refused %s: %s; version %d serves", what, refusal.reason, self.live.number)
        self.refusals = refusals
        _REFUSALS.set(len(refusals))

    def _follow_names(self) -> None:
        self._accept_names(self.routes)
        if self._store:
            self._store.renew(self.schema)

    def _accept_names(self, routes: Routes) -> None:
        loaded = {n: engine.version.manifest.spec for n, engine in routes.engines().items()}
        stored = sorted(self._loader.specs().items(), reverse=True)
        specs = (*loaded.values(), *(spec for number, spec in stored if number not in loaded))
        if specs != self.schema.specs or routes is not self.routes:
            self.schema = Schema(specs, self.schema.collected)
            for engine in routes.engines().values():
                engine.assembler.accept(self.schema.names())

    def _free_retired(self) -> None:
        """Freeing an engine takes milliseconds, which its last request should not have to pay."""
        # Two references are the list's and the call's own.
        places = range(len(self._retired))
        self._retired = [self._retired[n] for n in places if sys.getrefcount(self._retired[n]) > 2]
        if len(self._retired) < len(places):
            yield_to_requests()
            release_unused()
