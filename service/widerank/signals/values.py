"""Counts and times as a model takes them: small floats, which are 0 where nothing is known."""

import math

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Floats
from widerank.signals.counters import FIRST, LATEST
from widerank.signals.definition import HOUR, LAG, WEEKDAY, Definition

PERIODS = {HOUR: 86_400, WEEKDAY: 7 * 86_400}
_PHASES = np.array([0, np.pi / 2, 0, np.pi / 2])
_SPEEDS = np.array([1, 1, 2, 2]) * 2 * np.pi
MINUTE = 60
VOLUME_SCALE = 0.3


def counter_values(definition: Definition, rows: Floats, counts: Floats, now: Floats) -> Floats:
    """[rows, `Definition.counter_width`], from `Counters.rows` and their decayed counts."""
    values = np.empty((definition.counter_width, rows.shape[1]), np.float32)
    volume, *rates = values[:-2].reshape(counts.shape)
    shown = counts[0]
    np.log1p(shown, out=volume)
    volume *= VOLUME_SCALE
    # The log odds beside the whole log's, after adding one positive and its share of negatives.
    for rate, positives, usual in zip(rates, counts[1:], definition.rates, strict=True):
        negatives = np.maximum(shown - positives, 0) * (usual / (1 - usual))
        np.log((1 + positives) / (1 + negatives), out=rate)
    since, age = _duration(definition, now - rows[LATEST : FIRST + 1])
    seen = rows[LATEST] > 0
    values[-2], values[-1] = (2 - since) * seen, age * seen
    return _rounded(values).T


def time_values(definition: Definition, now: Array, clock: Array) -> dict[str, Array]:
    values = {LAG: _rounded(_duration(definition, (now - clock).astype(np.float32)))[:, None]}
    for name in definition.cycles:
        turns = now[:, None] / PERIODS[name] % 1
        values[name] = _rounded(np.sin(turns * _SPEEDS + _PHASES).astype(np.float32))
    return values


def _duration(definition: Definition, seconds: Floats) -> Floats:
    """From 0 for none to 2 at the horizon, on a logarithmic scale."""
    minutes = np.minimum(np.maximum(seconds, 0), definition.horizon) / MINUTE
    scaled: Array = np.log1p(minutes) * (2 / math.log1p(definition.horizon / MINUTE))
    return scaled


def _rounded(values: Floats) -> Floats:
    """To hundredths, in place. A log then holds them exactly in a few digits, and replicas that
    added the same events in other batches agree."""
    values *= 100
    np.rint(values, out=values)
    values /= 100
    return values
