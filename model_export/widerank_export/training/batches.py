"""Shuffled batches from rows that may not fit in memory."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Rows
from widerank.features.spec import Floats
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import (
    MOST_BLOCKS,
    RowNumbers,
    unit_scale,
    weights_of,
)
from widerank_export.training.masking import Masking
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings

_BUFFER_STEPS = 16
_CHUNK_CODES = 1 << 20
_RECENCY = 2.0


class TrainingBatch(NamedTuple):
    rows: Rows
    labels: Floats
    """With one label, [rows]. Otherwise [rows, heads], with NaN where an outcome is unknown."""
    weights: Floats
    positions: NDArray[np.int32] | None
    log_q: Floats | None

    @classmethod
    def of(cls, examples: Examples, index: RowNumbers, scale: float = 1.0) -> Self:
        """The rows at `index`, with their weights multiplied by `scale`."""
        weights = weights_of(examples, index) * np.float32(scale)
        positions = None if examples.positions is None else examples.positions[index]
        labels = examples.labels[index].astype(np.float32)
        log_q = None if examples.log_q is None else examples.log_q[index]
        return cls(examples.rows(index), labels, weights, positions, log_q)

    def take(self, index: slice | RowNumbers) -> "TrainingBatch":
        rows = self.rows.map(itemgetter(index))
        positions = None if self.positions is None else self.positions[index]
        log_q = None if self.log_q is None else self.log_q[index]
        return TrainingBatch(rows, self.labels[index], self.weights[index], positions, log_q)


def in_chunks(
    examples: Examples, index: RowNumbers, most: int = 1 << 16
) -> Iterator[TrainingBatch]:
    """The rows at `index`, `most` at a time, or fewer if they are wide."""
    size = max(1, min(most, _CHUNK_CODES // examples.layout.encoder.width))
    scale = unit_scale(examples)
    for start in range(0, len(index), size):
        yield TrainingBatch.of(examples, index[start : start + size], scale)


class Batches:
    """Each epoch visits blocks of neighbouring rows in a new order, and shuffles within a buffer.

    If the rows have times, later ones tend to come later in the epoch, so that a model ends on
    what is most like the future.
    """

    def __init__(self, examples: Examples, masking: Masking, plan: Plan, settings: Settings):
        self._examples = examples
        self._masking = masking
        self._plan = plan
        self._settings = settings
        self._scale = unit_scale(examples)
        self._block = math.ceil(len(examples) / MOST_BLOCKS)

    def round(self, number: int) -> Iterator[TrainingBatch]:
        """The same batches for the same `number`, whatever was asked for before."""
        epoch, part = divmod(number, self._plan.rounds)
        starts = np.array_split(self._order(epoch), self._plan.rounds)[part]
        random = np.random.default_rng([self._settings.seed, epoch, part + 1])
        buffers = math.ceil(self._plan.steps / self._plan.rounds / _BUFFER_STEPS)
        for blocks in np.array_split(starts, buffers):
            index = (np.sort(blocks)[:, None] + np.arange(self._block)).ravel()
            index = index[index < len(self._examples)]
            drawn = random.random(len(index)) < self._settings.negative_rate
            index = index[drawn | self._examples.positive(index)]
            buffer = TrainingBatch.of(self._examples, index, self._scale)
            if buffer.labels.ndim == 2:
                # With several heads, no shift of the logits can correct for dropped negatives.
                # So each negative that is kept is weighted up instead.
                buffer.weights[~self._examples.positive(index)] /= self._settings.negative_rate
            self._masking.apply(buffer.rows, random)
            steps = max(1, round(len(index) / self._plan.batch_size))
            yield from map(buffer.take, np.array_split(random.permutation(len(index)), steps))

    def _order(self, epoch: int) -> RowNumbers:
        starts = np.arange(0, len(self._examples), self._block)
        ranks = np.random.default_rng([self._settings.seed, epoch]).random(len(starts))
        if self._examples.times is not None:
            ranks += _RECENCY * starts / len(self._examples)
        return starts[ranks.argsort()]
