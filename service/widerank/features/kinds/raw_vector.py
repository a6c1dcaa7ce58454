"""A list of numbers that an imported model takes as it is, such as an embedding."""

import math
from collections.abc import Sequence

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import FLOATS, Array
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.raw_number import RawNumberCodec
from widerank.features.spec import FIRST_KNOWN, Feature
from widerank.features.values import BadValueError, Value, list_parts


class RawVectorCodec(Codec):
    """The numbers, and a last column that is 1 if they are given."""

    encoding = FLOATS
    is_list = True
    is_long = True
    size = FIRST_KNOWN

    @classmethod
    def parse(cls, feature: Feature, value: object) -> list[float]:
        parts = list_parts(value, feature.separator) if isinstance(value, str) else value
        if parts is None or parts == []:
            return []
        if isinstance(parts, list | tuple) and len(parts) == feature.width - 1:
            numbers = [RawNumberCodec.parse(feature, part) for part in parts]
            if not any(map(math.isnan, numbers)):
                return numbers
        raise BadValueError(f"expected a list of {feature.width - 1} numbers, not {quoted(value)}")

    def one(self, value: object) -> list[float]:
        numbers = self.parse(self.feature, value)
        return [*numbers, 1.0] if numbers else [0.0] * self.feature.width

    def many(self, values: Sequence[object]) -> Array:
        return np.array(list(map(self.one, values)), np.float32).reshape(-1, self.feature.width)

    def decode(self, codes: Sequence[float]) -> Value:
        return list(codes[:-1]) if codes[-1] else None

    def summary(self, distinct: int) -> list[str]:
        return []

    def describe_row(self, row: Sequence[float]) -> str:
        return f"({len(row) - 1} numbers)" if row[-1] else self.describe(0)
