"""What a worker keeps of the traffic that it answers: the logs, and a sample for drift."""

from collections.abc import Collection

from prometheus_client import Counter

from widerank.journal.feedback import FeedbackLog
from widerank.journal.files import Files, prepare_folder
from widerank.journal.impressions import ImpressionLog
from widerank.ranking.result import Result
from widerank.serving.settings import Settings
from widerank.telemetry.drift import DriftMonitor

_DROPPED = Counter("widerank_impressions_dropped", "Returned items that could not be logged.")


class Observer:
    def __init__(self, settings: Settings, _unused: object) -> None:
        self.feedback: FeedbackLog | None = None
        self._impressions: ImpressionLog | None = None
        self._drift = DriftMonitor() if settings.drift else None
        if folder := settings.log_dir:
            prepare_folder(folder)
            self.feedback = FeedbackLog(Files(folder, "feedback"))
            files = Files(folder, "impressions")
            self._impressions = ImpressionLog(files, settings.collected, _DROPPED.inc)

    def observe(self, result: Result) -> None:
        """Take note of a ranking that a user will see."""
        if self._impressions:
            self._impressions.record(result)
        if self._drift:
            self._drift.sample(result)

    def refresh(self, serving: Collection[int]) -> None:
        if self._drift:
            self._drift.refresh(serving)

    def close(self) -> None:
        for log in (self._impressions, self.feedback):
            if log:
                log.close()
