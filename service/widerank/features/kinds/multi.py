"""A multi-valued feature: a set of categories."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from widerank.features.kinds.category import CategoryCodec
from widerank.features.spec import MISSING, Codes, Feature
from widerank.features.values import Value, token, tokens
from widerank.features.vocabulary import Vocabulary

Integers = np.typing.NDArray[np.integer]


class MultiCodec(CategoryCodec):
    """A set of categories: distinct codes in rising order, padded with MISSING.

    Of more distinct codes than the feature's width, the last given are kept.
    """

    is_list = True
    is_long = True
    relation = "includes"

    def __init__(self, feature: Feature, vocabulary: Vocabulary, is_id: bool) -> None:
        super().__init__(feature, vocabulary, is_id)
        self._width = feature.width
        self._separator = feature.separator

    @classmethod
    def parse(cls, feature: Feature, value: object) -> object:
        return tokens(value, feature.separator)

    def one(self, value: object) -> int | list[int]:
        return self._row(self.vocabulary.codes(self._parts(value), token).tolist())

    def many(self, values: Sequence[object]) -> Codes:
        lists = list(map(self._parts, values))
        codes = self.vocabulary.codes(list(chain.from_iterable(lists)), token)
        owners = np.arange(len(lists)).repeat(list(map(len, lists)))
        return self.rows(owners, codes, len(lists))

    def rows(self, owners: Integers, codes: Codes, count: int) -> Codes:
        """`many` for `count` lists that are already looked up: list `owners[i]` has `codes[i]`."""
        holders, members = distinct_pairs(owners, codes)
        holders, members = holders[members != MISSING], members[members != MISSING]
        sizes = np.bincount(holders, minlength=count)
        fits = sizes <= self._width
        rows = np.full((count, self._width), MISSING, np.int32)
        rows[np.arange(self._width) < (sizes * fits)[:, None]] = members[fits[holders]]
        ends = owners.searchsorted(np.arange(count + 1, dtype=owners.dtype))
        for row in np.flatnonzero(~fits).tolist():
            rows[row] = self._row(codes[ends[row] : ends[row + 1]].tolist())
        return rows

    def decode(self, codes: Sequence[int]) -> Value:
        return list(map(self._describe, codes))

    def summary(self, distinct: int) -> list[str]:
        return [*super().summary(distinct), f"up to {self._width} a row"]

    def settings(self) -> dict[str, str]:
        return {"separator": self._separator}

    def _parts(self, value: object) -> Sequence[object]:
        return value if type(value) is list else tokens(value, self._separator)

    def _row(self, codes: list[int]) -> list[int]:
        distinct = set(codes) - {MISSING}
        if len(distinct) > self._width:
            latest = dict.fromkeys(filter(distinct.__contains__, reversed(codes)))
            distinct = set(islice(latest, self._width))
        kept = sorted(distinct)
        return kept + [MISSING] * (self._width - len(kept))


def distinct_pairs(owners: Integers, members: Integers) -> tuple[Integers, Codes]:
    """Each pair once, in rising order."""
    bits = int(members.max(initial=0)).bit_length()
    # The narrower the type, the faster the sort.
    kind = np.min_scalar_type(int(owners.max(initial=0)) + 1 << bits)
    pairs = np.sort(owners.astype(kind) << bits | members.astype(kind))
    pairs = np.append(pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]])
    return (pairs >> bits).astype(np.intp), (pairs & (1 << bits) - 1).astype(np.int32)
