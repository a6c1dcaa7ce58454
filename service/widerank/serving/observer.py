"""What a worker keeps of its traffic and feedback: the logs, signals, and a sample for drift."""

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import UNSET
from prometheus_client import Counter

from widerank.errors import WiderankError
from widerank.features.contract import Contract
from widerank.journal.events import FolderEvents
from widerank.journal.feedback import FeedbackLog
from widerank.journal.files import Files, prepare_folder
from widerank.journal.impressions import ImpressionLog
from widerank.pacing import Traffic
from widerank.ranking.engine import Engine
from widerank.ranking.result import Result
from widerank.serving.feedback import Feedback, Heads, prepared
from widerank.serving.live_signals import LiveSignals
from widerank.serving.memory_events import MemoryEvents
from widerank.serving.settings import Settings
from widerank.signals.event_log import EventLog
from widerank.telemetry.drift import DriftMonitor

if TYPE_CHECKING:
    from widerank.store.store import Store

_AT_ONCE = 256  # Pieces of feedback, between which other requests have a turn.

_DROPPED = Counter("widerank_impressions_dropped", "Returned items that could not be logged.")
_FEEDBACK = Counter("widerank_feedback", "Pieces of feedback that were accepted.")


class LoggingOffError(WiderankError):
    """Feedback is only for the logs, and there are none."""


class Observer:
    def __init__(
        self, settings: Settings, store: "Store | None", traffic: Traffic, model: str = "ranker"
    ) -> None:
        self._feedback: FeedbackLog | None = None
        self._impressions: ImpressionLog | None = None
        self._drift = DriftMonitor() if settings.drift else None
        if folder := settings.log_dir:
            prepare_folder(folder)
            self._feedback = FeedbackLog(Files(folder, "feedback"))
            files = Files(folder, "impressions")
            self._impressions = ImpressionLog(files, settings.collected, _DROPPED.inc)

        def open_log() -> EventLog:
            if store:
                return store.event_log(model)
            return FolderEvents(folder, model) if folder else MemoryEvents(model)

        self.signals = LiveSignals(open_log, traffic)
        self.contracts: tuple[Contract, ...] = ()
        """Of the repository's versions. Feedback may name any of their heads."""

    def observe(self, result: Result) -> None:
        """Take note of a ranking that a user will see."""
        if self._impressions:
            self._impressions.record(result)
        if self._drift:
            self._drift.sample(result)

    async def take_feedback(self, sent: Sequence[Feedback], live: Engine) -> None:
        """Returns once what names a request is on disk. If it raises, no signal has moved."""
        heads = _heads(live.version.manifest.contract, self.contracts)
        now, reactions, batches = round(time.time(), 6), [], []
        for start in range(0, len(sent), _AT_ONCE):
            if start:
                await asyncio.sleep(0)
            lines, batch = prepared(sent[start : start + _AT_ONCE], start, heads, now)
            reactions += lines
            batches.append(batch)
        if self._feedback is None:
            if any(feedback.user is UNSET for feedback in sent):
                raise LoggingOffError(
                    "this server keeps no logs, so feedback without a user would be lost; "
                    "start it with --log-dir, or send `user` to move the signals"
                )
        elif reactions:
            await self._feedback.append(reactions)
        for batch in batches:
            if batch.events:
                self.signals.submit(batch)
        _FEEDBACK.inc(len(sent))

    def refresh(self, serving: Collection[int], live: Engine) -> None:
        self.signals.refresh(live)
        if self._drift:
            self._drift.refresh(serving)

    def close(self) -> None:
        for part in (self._impressions, self._feedback, self.signals):
            if part:
                part.close()


_heads = lru_cache(8)(Heads)
