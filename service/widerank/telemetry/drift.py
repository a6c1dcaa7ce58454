"""Compares a sample of what was returned with each version's training rows."""

import fcntl
import random
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
from prometheus_client import Gauge

from widerank.features.contract import Rows
from widerank.features.drift import Baseline, Counts
from widerank.ranking.result import Result
from widerank.repository.version import Version
from widerank.telemetry.metrics import PER_VERSION

_MOST_SAMPLES = 100  # Between two refreshes, for one version in one worker.
_HALF_LIFE = 1800
_KEPT_SAMPLES = 1000  # So many never fade, so that light traffic has a figure too.

_DRIFT = Gauge(
    "widerank_feature_drift",
    "Population stability index of recently returned items against the training rows.",
    ["feature", "version"],
    multiprocess_mode="livemostrecent",
)
PER_VERSION.append(_DRIFT)


class _Watch:
    """One version's recent traffic. Workers pool it in a file, since each sees other clients."""

    def __init__(self, version: Version, shared: Path | None) -> None:
        self.samples: list[Rows] = []
        self.baseline = Baseline(version.encoder, version.manifest.distributions)
        self.gauges = [_DRIFT.labels(name, version.number) for name in self.baseline.names]
        self._file = shared and shared / f"drift-{version.number}-{version.manifest.created}"
        self._state = np.append(time.monotonic(), self.baseline.blank())

    def refresh(self) -> None:
        # While another worker has the file, or its disk is full, the samples wait.
        with suppress(OSError):
            counts = self._pooled(self._file) if self._file else self._advance()
            self.samples.clear()
            for gauge, drift in zip(self.gauges, self.baseline.drift(counts).tolist(), strict=True):
                gauge.set(drift)

    def _pooled(self, path: Path) -> Counts:
        path.touch()
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.readinto(self._state.data)
            counts = self._advance()
            file.seek(0)
            file.write(self._state.data)
        return counts

    def _advance(self) -> Counts:
        """The state is the time of its last change, then the counts."""
        now, counts = time.monotonic(), self._state[1:].reshape(len(self.gauges), -1)
        fading = 0.5 ** ((now - self._state[0]) / _HALF_LIFE)
        counts *= max(fading, _KEPT_SAMPLES / max(counts[0].sum(), _KEPT_SAMPLES))
        if self.samples:
            counts += self.baseline.counts(Rows.concatenate(self.samples))
        self._state[0] = now
        return counts


class DriftMonitor:
    """For the event loop's thread only."""

    def __init__(self, shared: Path | None) -> None:
        self._shared = shared
        self._watches: dict[int, _Watch] = {}

    def sample(self, result: Result) -> None:
        """One returned item stands for a request: a training log too holds what was shown, and
        rows of one request would not be independent."""
        version = result.version
        if not len(result.order) or not version.manifest.distributions:
            return
        if (watch := self._watches.get(version.number)) is None:
            watch = self._watches[version.number] = _Watch(version, self._shared)
        if len(watch.samples) < _MOST_SAMPLES:
            place = result.order.item(random.randrange(len(result.order)))
            watch.samples.append(result.assembled.rows.take(np.array([place])).map(np.copy))

    def refresh(self, serving: Collection[int]) -> None:
        """Bring the gauges up to date. A version that no longer answers has no drift."""
        for number, watch in list(self._watches.items()):
            if number not in serving:
                for gauge in self._watches.pop(number).gauges:
                    gauge.set(0)
            elif watch.samples:
                watch.refresh()
