"""Compares a sample of what was returned with each version's training rows."""

import mmap
import random
import time
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from prometheus_client import Gauge

from widerank import sharing
from widerank.features.contract import Rows
from widerank.features.drift import Baseline, Counts
from widerank.ranking.result import Result
from widerank.repository.version import Version
from widerank.telemetry.metrics import BY_VERSION, PER_VERSION

_MOST_SAMPLES = 100  # Between two refreshes, for one version in one worker.
_HALF_LIFE = 1800  # Seconds.
_KEPT_SAMPLES = 1000  # Counts never decay below this total, so light traffic has a figure too.

_DRIFT = Gauge(
    "widerank_feature_drift",
    "Population stability index of recently returned items against the training rows.",
    ["feature", *BY_VERSION],
    multiprocess_mode="livemostrecent",
)
_SAMPLES = Gauge(
    "widerank_drift_samples",
    "How many returned items the drift figures are from.",
    BY_VERSION,
    multiprocess_mode="livemostrecent",
)
PER_VERSION.extend([_DRIFT, _SAMPLES])


class _Watch:
    """One version's recent traffic. Workers pool it, since each sees other clients."""

    def __init__(self, model_name: str, version: Version) -> None:
        self.samples: list[Rows] = []
        self.baseline = Baseline(version.encoder, version.manifest.distributions)
        self.gauges = [
            _DRIFT.labels(name, model_name, version.number) for name in self.baseline.names
        ]
        self.sampled = _SAMPLES.labels(model_name, version.number)
        self._key = f"drift-{model_name}-{version.number}-{version.manifest.created}"
        size = 8 * (1 + self.baseline.blank().size)
        self._state = np.frombuffer(sharing.block(self._key, size, mmap.ACCESS_WRITE))

    def refresh(self) -> None:
        # While another worker has the lock, the samples wait.
        with suppress(OSError), sharing.locked(self._key, wait=False):
            counts = self._advance()
            self.samples.clear()
            self.sampled.set(counts[0].sum())
            for gauge, drift in zip(self.gauges, self.baseline.drift(counts).tolist(), strict=True):
                gauge.set(drift)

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

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._watches: dict[int, _Watch] = {}

    def sample(self, result: Result) -> None:
        """One returned item stands for a request: a training log too holds what was shown, and
        rows of one request would not be independent."""
        version = result.version
        if not len(result.order) or not version.manifest.distributions:
            return
        if (watch := self._watches.get(version.number)) is None:
            watch = self._watches[version.number] = _Watch(self._model_name, version)
        if len(watch.samples) < _MOST_SAMPLES:
            place = result.order.item(random.randrange(len(result.order)))
            watch.samples.append(result.assembled.rows.take(np.array([place])).map(np.copy))

    def refresh(self, serving: Collection[int]) -> None:
        """Bring the gauges up to date. A version that no longer answers has no drift."""
        for number, watch in list(self._watches.items()):
            if number not in serving:
                del self._watches[number]
                for gauge in (*watch.gauges, watch.sampled):
                    gauge.set(0)
            elif watch.samples:
                watch.refresh()
