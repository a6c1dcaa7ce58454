"""What is kept of a model's traffic and feedback: the logs, signals, and a sample for drift."""

import asyncio
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec import UNSET
from prometheus_client import Counter

from widerank.errors import WiderankError
from widerank.features.contract import Contract
from widerank.features.forgotten import KnownForgotten
from widerank.journal.events import FolderEvents
from widerank.journal.feedback import FeedbackLog
from widerank.journal.files import Files, model_folder, prepare_folder
from widerank.journal.impressions import ImpressionLog
from widerank.journal.records import Reaction
from widerank.pacing import Traffic
from widerank.ranking.engine import Engine
from widerank.ranking.result import Result
from widerank.serving.feedback import Feedback, Heads, prepared
from widerank.serving.forgotten import ForgottenWatcher
from widerank.serving.live_signals import LiveSignals
from widerank.serving.memory_events import MemoryEvents
from widerank.serving.settings import Settings
from widerank.serving.sources import ModelSource
from widerank.signals.event_log import Batch, EventLog
from widerank.telemetry.drift import DriftMonitor
from widerank.telemetry.metrics import NAME

if TYPE_CHECKING:
    from widerank.store.store import Store

_AT_ONCE = 256  # Pieces of feedback, between which other requests have a turn.

_DROPPED = Counter(
    "widerank_impressions_dropped", "Returned items that could not be logged.", [NAME]
)
_FEEDBACK = Counter("widerank_feedback", "Pieces of feedback that were accepted.", [NAME])


class LoggingOffError(WiderankError):
    """Feedback is only for the logs, and there are none."""


class CheckedFeedback(NamedTuple):
    pieces: int
    reactions: list[Reaction]
    batches: list[Batch]


class Observer:
    def __init__(
        self, settings: Settings, source: ModelSource, store: "Store | None", traffic: Traffic
    ) -> None:
        model, given_name = source.name, source.given_name
        self._accepted, dropped = _FEEDBACK.labels(given_name), _DROPPED.labels(given_name)
        self._feedback: FeedbackLog | None = None
        self._impressions: ImpressionLog | None = None
        self._drift = DriftMonitor(given_name) if settings.drift else None
        self._forgotten = store.users.forgotten if store else KnownForgotten()
        recorded_in = [source.path]
        if folder := settings.log_dir:
            prepare_folder(folder)
            if given_name:
                folder = model_folder(folder, given_name)
            recorded_in += [settings.log_dir, folder]
            self._feedback = FeedbackLog(Files(folder, "feedback"))
            files = Files(folder, "impressions")
            self._impressions = ImpressionLog(
                files, settings.collected, dropped.inc, forgotten=self._forgotten
            )
        self._watcher = ForgottenWatcher(self._forgotten, recorded_in, traffic, given_name)

        def open_log() -> EventLog:
            if store:
                return store.event_log(model)
            return FolderEvents(folder, model) if folder else MemoryEvents(model)

        self.signals = LiveSignals(open_log, traffic, given_name, self._forgotten)
        self.contracts: tuple[Contract, ...] = ()
        """Of the repository's versions. Feedback may name any of their heads."""

    def observe(self, result: Result) -> None:
        """Take note of a ranking that a user will see."""
        if self._impressions:
            self._impressions.record(result)
        if self._drift:
            self._drift.sample(result)

    def heads(self, live: Engine) -> Heads:
        return _heads(live.version.manifest.contract, self.contracts)

    async def check_feedback(
        self, sent: Sequence[Feedback], places: Sequence[int], live: Engine
    ) -> CheckedFeedback:
        """The feedback at these places of a client's list. Nothing is kept yet."""
        heads = self.heads(live)
        now, checked = round(time.time(), 6), CheckedFeedback(len(places), [], [])
        for start in range(0, len(places), _AT_ONCE):
            if start:
                await asyncio.sleep(0)
            part = places[start : start + _AT_ONCE]
            lines, batch = prepared([sent[place] for place in part], part, heads, now)
            if forgotten := self._forgotten.users:
                lines = [line for line in lines if line.user not in forgotten]
            checked.reactions.extend(lines)
            checked.batches.append(batch)
        if self._feedback is None and any(sent[place].user is UNSET for place in places):
            raise LoggingOffError(
                "this server keeps no logs, so feedback without a user would be lost; "
                "start it with --log-dir, or send `user` to move the signals"
            )
        return checked

    async def log_feedback(self, checked: CheckedFeedback) -> None:
        """Returns once what names a request is on disk."""
        if self._feedback and checked.reactions:
            await self._feedback.append(checked.reactions)

    def count_feedback(self, checked: CheckedFeedback) -> None:
        for batch in checked.batches:
            if batch.events:
                self.signals.submit(batch)
        self._accepted.inc(checked.pieces)

    def refresh(self, serving: Collection[int], live: Engine) -> None:
        self.signals.refresh(live)
        self._watcher.note_live(live.version)
        if self._drift:
            self._drift.refresh(serving)

    def close(self) -> None:
        for part in (self._impressions, self._feedback, self.signals, self._watcher):
            if part:
                part.close()


_heads = lru_cache(8)(Heads)
