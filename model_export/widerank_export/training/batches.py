"""Shuffled batches from rows that may not fit in memory."""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array, Rows
from widerank.features.spec import Floats
from widerank_export.dataset.examples import Examples
from widerank_export.training.masking import Masking
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings

Index = NDArray[np.intp]

_BLOCKS = 1 << 16
_BUFFER_STEPS = 16
_CHUNK_CODES = 1 << 20
_RECENCY = 2.0
_CAPPED_SHARE = 0.001
_MOST_OF_ONE_ROW = 0.1


class TrainingBatch(NamedTuple):
    rows: Rows
    labels: Floats
    """With one label, [rows]. Otherwise [rows, heads], with NaN where an outcome is unknown."""
    weights: Floats
    positions: NDArray[np.int32] | None
    log_q: Floats | None

    @classmethod
    def of(cls, examples: Examples, index: Index, scale: float = 1.0) -> Self:
        """The rows at `index`, with their weights multiplied by `scale`."""
        weights = weights_of(examples, index) * np.float32(scale)
        positions = None if examples.positions is None else examples.positions[index]
        labels = examples.labels[index].astype(np.float32)
        log_q = None if examples.log_q is None else examples.log_q[index]
        return cls(examples.rows(index), labels, weights, positions, log_q)

    def take(self, index: slice | Index) -> "TrainingBatch":
        rows = self.rows.map(itemgetter(index))
        positions = None if self.positions is None else self.positions[index]
        log_q = None if self.log_q is None else self.log_q[index]
        return TrainingBatch(rows, self.labels[index], self.weights[index], positions, log_q)


def weights_of(examples: Examples, index: slice | Index = slice(None)) -> Floats:
    """The weights of the rows at `index`, which are 1 if the log has none."""
    if examples.weights is None:
        return np.ones(len(examples.labels[index]), np.float32)
    return examples.weights[index]


def unit_scale(examples: Examples) -> float:
    """What makes the rows' mean weight 1, so that L1 and L2 mean the same on any scale."""
    return 1.0 if examples.weights is None else 1 / float(examples.weights.mean(dtype=np.float64))


def mean_outcome(examples: Examples, head: int, start: int = 0) -> float:
    """A head's weighted mean in the rows from `start` on. A label's is kept off 0 and 1.

    One absurd amount must not scale every prediction, so none counts for over a tenth of the rest.
    """
    outcomes = examples.column(head)[start:]
    if examples.heads[head].is_amount:
        cap = amount_cap(outcomes)
        total = np.nansum(np.minimum(outcomes, cap), dtype=np.float64)
        outcomes = np.minimum(outcomes, max(cap, _MOST_OF_ONE_ROW * total))
    known = ~np.isnan(outcomes) if examples.layout.encoder.spec.outcomes else True
    if examples.weights is None:
        mean = outcomes.mean(where=known, dtype=np.float64)
    else:
        weights = examples.weights[start:]
        total = (weights * outcomes).sum(where=outcomes > 0, dtype=np.float64)
        mean = total / weights.sum(where=known, dtype=np.float64)
    return float(mean if examples.heads[head].is_amount else np.clip(mean, 1e-7, 1 - 1e-7))


def amount_cap(amounts: Array) -> float:
    """What the few largest amounts are lowered to in training. Some must be above 0."""
    return float(np.quantile(amounts[amounts > 0], 1 - _CAPPED_SHARE, method="lower"))


def spread(examples: Examples, most: int, start: int = 0) -> Index:
    """Up to `most` rows from all over the log, or its part from `start` on, in its order."""
    count = len(examples) - start
    if count <= most:
        return np.arange(start, len(examples))
    # Blocks are quicker to read than single rows. They are drawn by lot, because even steps
    # could fall in with a log's fixed-length result pages.
    block = math.ceil(most / _BLOCKS)
    blocks = np.random.default_rng(0).choice(count // block, most // block, replace=False)
    return (start + np.sort(blocks)[:, None] * block + np.arange(block)).ravel()


def in_chunks(examples: Examples, index: Index, most: int = 1 << 16) -> Iterator[TrainingBatch]:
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
        self._block = math.ceil(len(examples) / _BLOCKS)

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
                # No one shift suits every head, so a drawn row stands for those that were dropped.
                buffer.weights[~self._examples.positive(index)] /= self._settings.negative_rate
            self._masking.apply(buffer.rows, random)
            steps = max(1, round(len(index) / self._plan.batch_size))
            yield from map(buffer.take, np.array_split(random.permutation(len(index)), steps))

    def _order(self, epoch: int) -> Index:
        starts = np.arange(0, len(self._examples), self._block)
        ranks = np.random.default_rng([self._settings.seed, epoch]).random(len(starts))
        if self._examples.times is not None:
            ranks += _RECENCY * starts / len(self._examples)
        return starts[ranks.argsort()]
