"""A number, which the model sees as its quantile bucket."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, MISSING, Codes, Feature
from widerank.features.values import Value, number
from widerank.features.vocabulary import Vocabulary


class NumberCodec(Codec):
    """A number's code is FIRST_KNOWN plus its bucket, so no input can leave the trained range."""

    is_ordered = True
    relation = "is in"

    def __init__(self, feature: Feature, vocabulary: Vocabulary, is_id: bool) -> None:
        super().__init__(feature, vocabulary, is_id)
        self._edges = feature.edges
        self._edge_array = np.array(feature.edges, np.float64)
        self.size = FIRST_KNOWN + len(feature.edges) + 1

    @classmethod
    def parse(cls, feature: Feature, value: object) -> object:
        return number(value)

    def one(self, value: object) -> int:
        parsed = number(value)
        return MISSING if math.isnan(parsed) else FIRST_KNOWN + bisect_right(self._edges, parsed)

    def many(self, values: Sequence[object]) -> Codes:
        if set(map(type, values)) <= {int, float, type(None)}:
            with suppress(OverflowError):
                return self.buckets(np.array(values, np.float64))
        return self.buckets(np.fromiter(map(number, values), np.float64, len(values)))

    def buckets(self, numbers: np.typing.NDArray[np.float64]) -> Codes:
        """`many` for numbers that are already parsed, with NaN for missing."""
        codes = (self._edge_array.searchsorted(numbers, "right") + FIRST_KNOWN).astype(np.int32)
        codes[np.isnan(numbers)] = MISSING
        return codes[:, None]

    def decode(self, codes: Sequence[int]) -> Value:
        edges = self._edges or (0.0,)
        return float((edges[0] - 1, *edges)[codes[0] - FIRST_KNOWN])

    def summary(self, distinct: int) -> list[str]:
        buckets = self.size - FIRST_KNOWN
        return [f"{buckets} bucket{'s' * (buckets > 1)}"]

    def _describe(self, code: int) -> str:
        bounds = (-math.inf, *self._edges, math.inf)
        return f"[{bounds[code - FIRST_KNOWN]:g}, {bounds[code - FIRST_KNOWN + 1]:g})"
