"""A signal: a few floats that widerank derives from past events. See `widerank.signals`."""

from collections.abc import Sequence

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import FLOATS, Array
from widerank.features.kinds.codec import Codec
from widerank.features.printed import as_list
from widerank.features.spec import Feature
from widerank.features.values import BadValueError, Value

_LARGEST = 100


class SignalCodec(Codec):
    """Its raw value is the floats themselves, as an impression log holds them."""

    encoding = FLOATS
    is_list = True
    size = 0

    @classmethod
    def parse(cls, feature: Feature, value: object) -> list[float]:
        parsed = as_list(value) if isinstance(value, str) else value
        if parsed is None or parsed == "":
            return [0.0] * feature.width
        if isinstance(parsed, list) and len(parsed) == feature.width and all(map(_fits, parsed)):
            return parsed
        raise BadValueError(f"expected the {feature.width} numbers as logged, not {quoted(value)}")

    def one(self, value: object) -> list[float]:
        return self.parse(self.feature, value)

    def many(self, values: Sequence[object]) -> Array:
        return np.array(list(map(self.one, values)), np.float32).reshape(-1, self.feature.width)

    def decode(self, codes: Sequence[float]) -> Value:
        return [round(value, 2) for value in codes]

    def summary(self, distinct: int) -> list[str]:
        return []


def _fits(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST
