"""A list that an imported model takes at a fixed length, such as a user's history."""

import numpy as np

from widerank.features.contract import SEQUENCES
from widerank.features.kinds.multi import Integers, MultiCodec
from widerank.features.spec import MISSING, Codes


class PaddedListCodec(MultiCodec):
    """The codes in the order given, with repeats and unknown ones, and then MISSING.

    Of a list that is longer than the feature's width, the last values are kept.
    """

    encoding = SEQUENCES

    def rows(self, owners: Integers, codes: Codes, count: int) -> Codes:
        owners, codes = owners[codes != MISSING], codes[codes != MISSING]
        sizes = np.bincount(owners, minlength=count)
        kept = sizes.cumsum()[owners] - np.arange(len(codes)) <= self._width
        rows = np.full((count, self._width), MISSING, np.int32)
        rows[np.arange(self._width) < sizes[:, None]] = codes[kept]
        return rows

    def _row(self, codes: list[int]) -> list[int]:
        kept = [code for code in codes if code != MISSING][-self._width :]
        return kept + [MISSING] * (self._width - len(kept))
