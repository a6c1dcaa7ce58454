"""How long to train and how fast, from the size of the log."""

import math
from dataclasses import dataclass
from typing import Self

from widerank_export.dataset.examples import Examples
from widerank_export.training.settings import Settings

_ROW_BUDGET = 5_500_000
_EPOCHS = range(2, 16)
_BATCH_SIZES = range(32, 4097)
_STEPS_PER_EPOCH = 128
_WARM_SHORTENING = 3
_FEWEST_CHECKS = 8
_WARM_UP_STEPS = 30


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int
    steps: int
    """In an epoch, roughly."""
    rounds: int
    """In an epoch. Each round ends with a check on the validation rows."""

    @classmethod
    def of(cls, examples: Examples, settings: Settings) -> Self:
        positives = int(examples.positive(slice(None)).sum())
        rows = max(1, positives + round((len(examples) - positives) * settings.negative_rate))
        epochs = _within(_ROW_BUDGET // rows, _EPOCHS)
        if settings.warm_start:
            epochs = max(1, epochs // _WARM_SHORTENING)
        epochs = settings.epochs or epochs
        power = 1 << (rows // _STEPS_PER_EPOCH).bit_length() >> 1
        batch_size = settings.batch_size or _within(power, _BATCH_SIZES)
        steps = math.ceil(rows / batch_size)
        rounds = min(math.ceil(_FEWEST_CHECKS / epochs), max(1, steps // 32))
        return cls(epochs, batch_size, steps, rounds)

    def rate_factor(self, step: int) -> float:
        """What learning rates are multiplied by: a short rise, then 1.

        They never fall. The noise of large steps keeps the weights from overfitting, and the
        average of the weights, which is what is kept, has little of that noise.
        """
        return min(1, (step + 1) / min(_WARM_UP_STEPS, self.epochs * self.steps / 10))


def _within(value: int, limits: range) -> int:
    return min(max(value, limits[0]), limits[-1])
