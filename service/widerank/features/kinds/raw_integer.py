"""A whole number that an imported model takes as it is, such as a history's length."""

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import Array
from widerank.features.kinds.raw_number import RawNumberCodec
from widerank.features.spec import Feature
from widerank.features.values import BadValueError


class RawIntegerCodec(RawNumberCodec):
    largest = 2**24  # It travels as a float32, which would round a larger one.

    @classmethod
    def parse(cls, feature: Feature, value: object) -> float:
        parsed = super().parse(feature, value)
        if parsed % 1 > 0:
            raise BadValueError(f"expected a whole number, not {quoted(value)}")
        return parsed

    @classmethod
    def refuses(cls, numbers: Array) -> Array:
        return np.asarray(super().refuses(numbers) | (np.abs(np.modf(numbers)[0]) > 0))
