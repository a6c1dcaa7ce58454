"""One codec for each kind of feature: raw values in, codes out.

`one` encodes a single value and `many` a column, as an array of [values, width]. They agree.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Codes, Feature
from widerank.features.values import number, token, tokens
from widerank.features.vocabulary import Tokenise, Vocabulary

Integers = np.typing.NDArray[np.integer]

_RESERVED = {MISSING: "(missing)", UNKNOWN: "(unknown)"}


class CategoryCodec:
    def __init__(self, vocabulary: Vocabulary, tokenise: Tokenise = token) -> None:
        self.vocabulary = vocabulary
        self.size = vocabulary.size
        self._tokenise = tokenise

    def one(self, value: object) -> int | list[int]:
        return self.vocabulary.code(value, self._tokenise)

    def many(self, values: Sequence[object]) -> Codes:
        return self.vocabulary.codes(values, self._tokenise)[:, None]

    def describe(self, code: int) -> str:
        return _RESERVED.get(code) or self.vocabulary.tokens[code - FIRST_KNOWN]


class MultiCodec(CategoryCodec):
    """A set of categories: distinct codes in rising order, padded with MISSING.

    Of more distinct codes than the feature's width, the last given are kept.
    """

    def __init__(self, vocabulary: Vocabulary, feature: Feature) -> None:
        super().__init__(vocabulary)
        self._width = feature.width
        self._separator = feature.separator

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

    def _parts(self, value: object) -> Sequence[object]:
        return value if type(value) is list else tokens(value, self._separator)

    def _row(self, codes: list[int]) -> list[int]:
        latest = dict.fromkeys(reversed(codes))
        latest.pop(MISSING, None)
        kept = sorted(list(latest)[: self._width])
        return kept + [MISSING] * (self._width - len(kept))


def distinct_pairs(owners: Integers, members: Integers) -> tuple[Integers, Codes]:
    """Each pair once, in rising order."""
    bits = int(members.max(initial=0)).bit_length()
    # The narrower the type, the faster the sort.
    kind = np.min_scalar_type(int(owners.max(initial=0)) + 1 << bits)
    pairs = np.sort(owners.astype(kind) << bits | members.astype(kind))
    pairs = np.append(pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]])
    return (pairs >> bits).astype(np.intp), (pairs & (1 << bits) - 1).astype(np.int32)


class NumberCodec:
    """A number's code is FIRST_KNOWN plus its bucket, so no input can leave the trained range."""

    def __init__(self, feature: Feature) -> None:
        self._edges = feature.edges
        self._edge_array = np.array(feature.edges, np.float64)
        self.size = FIRST_KNOWN + len(feature.edges) + 1

    def one(self, value: object) -> int | list[int]:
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

    def describe(self, code: int) -> str:
        if code in _RESERVED:
            return _RESERVED[code]
        bounds = (-math.inf, *self._edges, math.inf)
        return f"[{bounds[code - FIRST_KNOWN]:g}, {bounds[code - FIRST_KNOWN + 1]:g})"


Codec = CategoryCodec | NumberCodec
