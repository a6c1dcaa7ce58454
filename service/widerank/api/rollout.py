"""The versions that this worker has loaded, and which of them answers a request."""

import logging
from collections.abc import Mapping
from pathlib import Path

from widerank.api.metrics import count_loaded
from widerank.api.settings import Settings
from widerank.ranking.engine import Engine, EngineOptions
from widerank.ranking.sessions import require
from widerank.ranking.warmup import warmed
from widerank.repository.repository import Repository

_log = logging.getLogger(__name__)


class Rollout:
    def __init__(self, settings: Settings, shared: Path | None) -> None:
        """Load the live version, or raise. `shared` is a folder of this server's workers."""
        require(settings.provider)
        self.repository = Repository(settings.models)
        self._collected = settings.collected
        self._options = EngineOptions(
            settings.provider, settings.precision == "fp32", settings.item_cache_mb, shared
        )
        self.live = self._load(self.repository.live())

    def engine_for(self, context: Mapping[str, object]) -> Engine:
        return self.live

    def _load(self, number: int) -> Engine:
        engine = warmed(self.repository.open(number), self._options)
        engine.assembler.accept([*self.repository.feature_names(), *self._collected])
        count_loaded(engine, loaded=True)
        precision, provider = engine.model.precision, self._options.provider
        _log.info("version %d is loaded: %s on %s", number, precision, provider)
        return engine
