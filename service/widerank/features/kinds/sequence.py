"""A sequence: item ids in order, such as what a user watched. It shares the item id's codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widerank.features.contract import SEQUENCES
from widerank.features.kinds.multi import MultiCodec
from widerank.features.spec import FIRST_KNOWN, MISSING, Codes
from widerank.features.values import Value, id_token


class SequenceCodec(MultiCodec):
    """A raw value has the oldest item first. Codes have the latest first, padded with MISSING.

    Items that the model has no row for are left out, since they would say nothing.
    """

    encoding = SEQUENCES
    has_vocabulary = False
    can_be_crossed = False

    def one(self, value: object) -> list[int]:
        codes = self.vocabulary.codes(self._parts(value), id_token)
        latest: list[int] = codes[codes >= FIRST_KNOWN][: -self._width - 1 : -1].tolist()
        return latest + [MISSING] * (self._width - len(latest))

    def many(self, values: Sequence[object]) -> Codes:
        return np.array(list(map(self.one, values)), np.int32).reshape(-1, self._width)

    def decode(self, codes: Sequence[Any]) -> Value:
        return super().decode([code for code in reversed(codes) if code >= FIRST_KNOWN])

    def summary(self, distinct: int) -> list[str]:
        return [f"the latest {self._width} of {self.feature.of}"]
