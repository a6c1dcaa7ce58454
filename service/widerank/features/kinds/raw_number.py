"""A number that an imported model takes as it is."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import FLOATS, Array
from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, Feature
from widerank.features.values import BadValueError, Value, number


class RawNumberCodec(Codec):
    """Two columns: the number, and 1 if it is given. The feature's edges are some usual values."""

    encoding = FLOATS
    size = FIRST_KNOWN
    largest: ClassVar[float] = 1e18
    """The square of a much larger number is infinite in float32."""

    @classmethod
    def parse(cls, feature: Feature, value: object) -> float:
        parsed = number(value)
        if abs(parsed) > cls.largest:
            raise BadValueError(f"expected a number within ±{cls.largest:.8g}, not {quoted(value)}")
        return parsed

    def one(self, value: object) -> list[float]:
        parsed = self.parse(self.feature, value)
        return [0.0, 0.0] if math.isnan(parsed) else [parsed, 1.0]

    def many(self, values: Sequence[object]) -> Array:
        if set(map(type, values)) <= {int, float, type(None)}:
            with suppress(OverflowError):
                numbers = np.array(values, np.float64)
                if not self.refuses(numbers).any():
                    return np.stack([np.nan_to_num(numbers), ~np.isnan(numbers)], 1, dtype="f")
        return np.array(list(map(self.one, values)), np.float32).reshape(-1, 2)

    @classmethod
    def refuses(cls, numbers: Array) -> Array:
        """Which of some numbers `parse` would raise for."""
        return np.asarray(np.abs(numbers) > cls.largest)

    def decode(self, codes: Sequence[float]) -> Value:
        return codes[0] if codes[1] else None

    def summary(self, distinct: int) -> list[str]:
        return []

    def describe_row(self, row: Sequence[float]) -> str:
        return f"{row[0]:g}" if row[1] else self.describe(0)

    def example(self, choice: int) -> Value:
        usual = self.feature.edges
        return usual[choice % len(usual)] if usual else None
