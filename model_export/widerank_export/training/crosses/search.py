"""Finds the cross-products that are worth serving.

A logistic regression is fitted to most of a sample of the training rows. Each pair of features
is then given one Newton step on what that leaves unexplained, and is judged by how much the log
loss falls on the rest of the sample. The best pair for its cost is added, and the others are
judged again. Validation rows play no part.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import RowNumbers, sample_rows, unit_scale
from widerank_export.formats.cells import Doubles
from widerank_export.training.batches import TrainingBatch
from widerank_export.training.crosses.pairs import known_pairs
from widerank_export.training.settings import Pair

MOST_FOUND = 6

_SAMPLE_VALUES = 8_000_000
_SAMPLE_ROWS = 400_000
_SCREENED_PAIRS = 60_000_000
_FEWEST_SCREENED_ROWS = 2_000
_TRIED_PAIRS = 10_000
_FEWEST_STRONG = 16
_SHORTLIST = 20
_BINS = 1_048_573
_RIDGE = 4.0
_AMPLE_ROWS = 20
_LEAST_GAIN = 0.002
_LEAST_Z = 4.0
_PAIRS_PER_COST = 16


@dataclass(frozen=True)
class Found:
    pair: Pair
    gain: float
    """The share by which it lowered the held-out log loss."""
    lookups: float
    """How many pairs serving must look up for each candidate."""

    @property
    def worth(self) -> float:
        return self.gain / (1 + self.lookups / _PAIRS_PER_COST)


def search_crosses(
    examples: Examples,
    encoder: Encoder,
    given: Sequence[Pair],
    forbidden: Sequence[Pair],
    head: int = 0,
    most: int = MOST_FOUND,
) -> Iterator[Found]:
    """The pairs that add most to those `given` for one head, best first.

    An amount is searched as a label that is positive above its mean.
    """
    rows = min(_SAMPLE_ROWS, _SAMPLE_VALUES // encoder.width)
    index = sample_rows(examples, rows)
    labels = examples.classes(index)[:, head]
    known = np.flatnonzero(~np.isnan(labels))
    if not len(known):
        return
    sample = TrainingBatch.of(examples, index, unit_scale(examples))._replace(labels=labels)
    sample = sample.take(known[np.random.default_rng(0).permutation(len(known))])
    regression = _Regression(sample, encoder)
    for pair in given:
        regression.add(pair)
    left_out = {*given, *forbidden}
    pairs = [pair for pair in _worth_trying(encoder, regression.effects) if pair not in left_out]
    work = sum(regression.width(pair) for pair in pairs)
    screened = max(_FEWEST_SCREENED_ROWS, _SCREENED_PAIRS // max(work, 1))
    judged = [regression.judge(pair, screened) for pair in pairs]
    judged.sort(key=lambda found: -found.worth)
    shortlist = [found.pair for found in judged[:_SHORTLIST] if found.gain > 0]
    for _ in range(most):
        judged = [regression.judge(pair, least_z=_LEAST_Z) for pair in shortlist]
        judged = sorted((f for f in judged if f.worth >= _LEAST_GAIN), key=lambda f: -f.worth)
        if not judged:
            return
        yield judged[0]
        regression.add(judged[0].pair)
        shortlist = [found.pair for found in judged[1:]]


def _worth_trying(encoder: Encoder, effects: Mapping[str, float]) -> Iterator[Pair]:
    """Every pair or, among very many features, every pair that has one of the strongest.

    An id is not paired with its own side's features, which add nothing to what it says alone.
    """
    count = max(_FEWEST_STRONG, _TRIED_PAIRS // max(len(effects), 1))
    strong = set(nlargest(count, effects, key=effects.__getitem__))
    ids = {encoder.spec.user_id, encoder.spec.item_id}
    for pair in combinations(effects, 2):
        left, right = (encoder.fields[name].feature.side for name in pair)
        if strong.intersection(pair) and not (left is right and ids.intersection(pair)):
            yield pair


class _Regression:
    """Logits for a shuffled sample, of which every fourth row is held out."""

    def __init__(self, sample: TrainingBatch, encoder: Encoder) -> None:
        self._fields = {n: f for n, f in encoder.fields.items() if f.codec.can_be_crossed}
        self._varying = encoder.varying_side
        self._codes = {name: field.of(sample.rows).copy() for name, field in self._fields.items()}
        self._labels = sample.labels
        held = np.arange(len(sample.labels)) % 4 == 0
        self._fit, self._held = sample.weights * ~held, sample.weights * held
        rate = (self._fit @ self._labels + 1) / (self._fit.sum() + 2)
        self._logits = np.zeros(len(held))
        self._move(np.full(len(held), np.log(rate / (1 - rate))))
        weights = {name: np.zeros(min(_BINS, f.codec.size)) for name, f in self._fields.items()}
        self.effects = dict.fromkeys(self._fields, 0.0)
        """How far each feature moved the logits: the sum of its steps' deviations."""
        for _ in range(4):
            for name, codes in self._codes.items():
                row, column = np.nonzero((codes > 0) | (np.arange(codes.shape[1]) == 0))
                # A feature with few values gets a weak ridge. Otherwise a cross would seem to gain
                # just by fitting what the ridge had kept this feature from fitting.
                ridge = _RIDGE * min(1, _AMPLE_ROWS * len(weights[name]) / len(row))
                before = self._logits.copy()
                self._descend(row, codes[row, column] % _BINS, weights[name], ridge)
                self.effects[name] += float(np.std(self._logits - before))

    def width(self, pair: Pair) -> int:
        return math.prod(self._fields[name].feature.width for name in pair)

    def judge(self, pair: Pair, rows: int = _SAMPLE_ROWS, least_z: float = 0.0) -> Found:
        """What `pair` gains on the first `rows`: 0 unless its z-score exceeds `least_z`."""
        rows = min(rows, len(self._labels), _SAMPLE_VALUES // self.width(pair))
        row, bins, size = self._pairs(pair, rows)
        change = np.bincount(row, self._newton(row, bins, np.zeros(size), _RIDGE)[bins], rows)
        slope = change @ (self._held[:rows] * self._errors[:rows])
        curvature = change**2 @ (self._held[:rows] * self._variances[:rows])
        gain = 0.0
        if slope > least_z * np.sqrt(curvature):
            step = min(1.0, slope / curvature)
            gain = (step * slope - step**2 * curvature / 2) / self._held_loss
            gain *= len(self._labels) / rows
        # A cross of two features that a request's candidates share is looked up once for them all.
        shared = self._fields[pair[1]].feature.side is not self._varying
        return Found(pair, float(gain), 0.0 if shared else len(row) / max(rows, 1))

    def add(self, pair: Pair) -> None:
        rows = min(len(self._labels), _SAMPLE_VALUES // self.width(pair))
        row, bins, size = self._pairs(pair, rows)
        weights = np.zeros(size)
        for _ in range(3):
            self._descend(row, bins, weights, _RIDGE)

    def _pairs(self, pair: Pair, rows: int) -> tuple[RowNumbers, RowNumbers, int]:
        left, right = (self._fields[name].codec.size for name in pair)
        row, keys = known_pairs(self._codes[pair[0]][:rows], self._codes[pair[1]][:rows], right)
        size = min(left * right, _BINS, 8 * len(keys) + FIRST_KNOWN | 1)
        return row, keys % size, size

    def _newton(
        self, row: RowNumbers, bins: NDArray[np.integer], weights: Doubles, ridge: float
    ) -> Doubles:
        errors = np.bincount(bins, self._fit_errors[row], len(weights))
        variances = np.bincount(bins, self._fit_variances[row], len(weights))
        return np.clip((errors - ridge * weights) / (variances + ridge), -2, 2)

    def _descend(
        self, row: RowNumbers, bins: NDArray[np.integer], weights: Doubles, ridge: float
    ) -> None:
        steps = self._newton(row, bins, weights, ridge)
        change = np.bincount(row, steps[bins], len(self._labels))
        # A list's values all step at once, and together they overshoot.
        slope = change @ self._fit_errors - ridge * steps @ weights
        curvature = change**2 @ self._fit_variances + ridge * steps @ steps
        length = min(1.0, slope / curvature) if curvature else 0.0
        weights += length * steps
        self._move(length * change)

    def _move(self, change: NDArray[np.floating] | RowNumbers) -> None:
        self._logits += change
        chances = 1 / (1 + np.exp(-np.clip(self._logits, -30, 30)))
        self._errors = self._labels - chances
        self._variances = chances * (1 - chances)
        self._held_loss = self._held @ -np.log1p(-np.abs(self._errors))
        self._fit_errors = self._fit * self._errors
        self._fit_variances = self._fit * self._variances
