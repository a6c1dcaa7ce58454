"""Tells when feedback is one-sided: impressions without positives, or positives alone.

Counts from such feedback are far from any that training saw, and rank worse than no feedback.
"""

import math
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Array

_DAY = 24 * 60
_WINDOWS = (10, 60, 6 * 60, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY)
"""Minutes. Those over a day are for thin traffic, and are used only if the day shows too little."""
_LEAST_POSITIVES = 50  # Seen or expected. Fewer could all come from one user.
_SHORTFALL = 10  # Positives count as missing at a tenth of the training log's rate.
_MARGIN = 1.5  # Three standard errors of a Poisson count's square root.


class Imbalance(NamedTuple):
    head: int
    minutes: int
    shown: int
    positives: int
    lacks_shown: bool


class _ByMinute:
    """Counts of each kind of event, over the longest window. Beyond a day, they are by day."""

    def __init__(self, kinds: int) -> None:
        self.minutes = np.zeros(0, np.int64)
        self.counts: Array = np.zeros((kinds, 0))

    def add(self, times: Array, counts: Array, now: float) -> None:
        minutes = np.append(self.minutes, times // 60)
        minutes -= minutes % _DAY * (minutes < now / 60 - _DAY - 1)
        minutes, places = np.unique(minutes, return_inverse=True)
        sums = np.stack([np.bincount(places, row) for row in np.hstack([self.counts, counts])])
        kept = minutes >= now / 60 - _WINDOWS[-1] - 1
        self.minutes, self.counts = minutes[kept].astype(np.int64), sums[:, kept]

    def since(self, minute: float) -> list[float]:
        sums: list[float] = self.counts[:, self.minutes.searchsorted(minute) :].sum(1).tolist()
        return sums

    def longest_pause(self, kind: int) -> int:
        """Within the last day."""
        recent = (self.counts[kind] > 0) & (self.minutes >= self.minutes[-1] - _DAY)
        return int(np.diff(self.minutes[recent]).max(initial=0))


class Balance:
    def __init__(self, rates: tuple[float, ...]) -> None:
        """`rates` are the training log's."""
        self._rates = rates
        self._happened, self._arrived = _ByMinute(1 + len(rates)), _ByMinute(1 + len(rates))
        self.pause = 0.0
        """The longest recent wait between two uploads of impressions or first-head positives."""

    def add(self, times: Array, received: Array, counts: Array, clock: float) -> Imbalance | None:
        """Count events, [1 + heads, events], and judge the windows that end at `clock`."""
        self._happened.add(times, counts, clock)
        self._arrived.add(received, counts, received.max())
        pauses = [self._arrived.longest_pause(kind) for kind in range(len(counts))]
        self.pause = 60.0 * max(pauses[:2])
        windows = {minutes: self._happened.since(clock / 60 - minutes) for minutes in _WINDOWS}
        for head, rate in enumerate(self._rates):
            for minutes, sums in windows.items():
                # A client that uploads each kind now and then is judged over several uploads.
                if minutes < min(2 * max(pauses[0], pauses[1 + head]), _DAY):
                    continue
                shown, positives = sums[0], sums[1 + head]
                lacks_shown = _lacks_shown(shown, positives, rate)
                if lacks_shown or _lacks_positives(shown, positives, rate):
                    return Imbalance(head, minutes, int(shown), int(positives), lacks_shown)
                if minutes >= _DAY and min(positives, shown * rate) >= _LEAST_POSITIVES:
                    break
        return None


def _lacks_shown(shown: float, positives: float, rate: float) -> bool:
    """No rate is too high for a trending item, so positives must outnumber impressions.

    They do so honestly if a client sends labels and the log's rate is over a half, since only its
    labels of 0 count as impressions here.
    """
    most = max(1.5, 4 * rate / (1 - rate))
    return positives >= _LEAST_POSITIVES and _at_least(positives) > most * _at_most(shown)


def _lacks_positives(shown: float, positives: float, rate: float) -> bool:
    expected = rate * _at_least(shown)
    return expected >= _LEAST_POSITIVES and _SHORTFALL * _at_most(positives) < expected


def _at_least(count: float) -> float:
    return max(math.sqrt(count) - _MARGIN, 0) ** 2


def _at_most(count: float) -> float:
    return (math.sqrt(count) + _MARGIN) ** 2
