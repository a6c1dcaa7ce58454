"""Codes by token in memory, for a whole column at a time."""

from collections.abc import Iterable
from itertools import count, repeat
from typing import Any

import numpy as np

from widerank.features.spec import FIRST_KNOWN, Codes

ABSENT = -1
_SMALL = 500


class DictIndex(dict[Any, int]):
    def find(self, keys: Iterable[object], size: int) -> Codes:
        return np.fromiter(map(self.get, keys, repeat(ABSENT)), np.int32, size)


class HashIndex:
    """Finds tokens in a sorted array of their hashes.

    A large dict waits for three cache misses on each key in turn. numpy overlaps them, which is
    five times faster, in a fifth of the memory.

    Tokens are told apart by Python's 64-bit hash, which is keyed afresh in every process.
    """

    def __init__(self, hashes: np.typing.NDArray[np.int64]) -> None:
        order = hashes.argsort()
        self._hashes = np.append(hashes[order], np.iinfo(np.int64).max)
        self._codes = np.append(order + FIRST_KNOWN, ABSENT).astype(np.int32)
        bits = (3 * len(hashes)).bit_length()
        self._shift = 64 - bits
        # A hash's top bits are a signed number, so the negative buckets go last.
        buckets = np.roll(np.arange(-(1 << bits - 1), 1 << bits - 1), 1 << bits - 1)
        self._starts = self._hashes.searchsorted(buckets << self._shift).astype(np.int32)

    @property
    def exact(self) -> bool:
        return bool((self._hashes[1:] != self._hashes[:-1]).all())

    def get(self, key: object) -> int | None:
        wanted = hash(key)
        place = self._starts.item(wanted >> self._shift)
        while (found := self._hashes.item(place)) < wanted:
            place += 1
        return int(self._codes.item(place)) if found == wanted else None

    def find(self, keys: Iterable[object], size: int) -> Codes:
        wanted = np.fromiter(map(hash, keys), np.int64, size)
        places = self._starts.take(wanted >> self._shift).astype(np.intp)
        places += self._hashes.take(places) < wanted
        while np.count_nonzero(behind := (found := self._hashes.take(places)) < wanted):
            places += behind
        codes: Codes = self._codes.take(places)
        codes[found != wanted] = ABSENT
        return codes


def index_of(tokens: Iterable[str], size: int) -> DictIndex | HashIndex | None:
    """The i-th token gets FIRST_KNOWN + i. None in the rare process where two hash alike."""
    if size <= _SMALL:
        return DictIndex(zip(tokens, count(FIRST_KNOWN)))
    index = HashIndex(np.fromiter(map(hash, tokens), np.int64, size))
    return index if index.exact else None
