"""Free text, as the hashes of its words and of their character n-grams. It has no vocabulary, so
a word that training never saw still has a code. Stored versions depend on every step here."""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any
from unicodedata import category, normalize

import numpy as np

from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, MISSING, Codes, Feature
from widerank.features.values import Value, token
from widerank.features.vocabulary import token_hash

BUCKETS = 1 << 16
MOST_CHARACTERS = 1000
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts in which spaces do not mark off words: Thai, Lao, Myanmar, Khmer, kana, Han, Hangul."""

_RUN = re.compile(f"([{UNSPACED}]+)|([^ {UNSPACED}]+)")
_LONGEST_CACHED = 24

_Terms = tuple[tuple[int, ...], tuple[int, ...]]
"""The codes of some words, and of their n-grams."""


class TextCodec(Codec):
    """Distinct codes in rising order, padded with MISSING.

    Of more than the feature's width, words go before n-grams, and the earlier before the later.
    """

    is_long = True
    is_string = True
    can_be_crossed = False
    match = "terms"
    size = FIRST_KNOWN + BUCKETS

    @classmethod
    def parse(cls, feature: Feature, value: object) -> str | None:
        return token(value)

    def one(self, value: object) -> list[int]:
        # Unlike `many`, it caches no whole text: one that a request shares may be a user's query.
        kept = sorted(term_codes(value)[: self.feature.width])
        return kept + [MISSING] * (self.feature.width - len(kept))

    def many(self, values: Sequence[object]) -> Codes:
        width = self.feature.width
        rows = [_row((token(value) or "")[:MOST_CHARACTERS], width) for value in values]
        return np.frombuffer(bytearray().join(rows), np.int32).reshape(-1, width)

    def decode(self, codes: Sequence[int]) -> Value:
        """A hash cannot be undone, so these are made-up words."""
        return " ".join(f"w{code}" for code in codes[:4])

    def example(self, choice: int) -> Value:
        return "any text"

    def summary(self, distinct: int) -> list[str]:
        return [f"up to {self.feature.width} words and n-grams a row"]

    def describe_row(self, row: Sequence[Any]) -> str:
        count = np.count_nonzero(row)
        return f"({count} words and n-grams)" if count else self.describe(MISSING)


@lru_cache(1 << 13)
def _row(text: str, width: int) -> bytes:
    """As int32. Candidates come with the same titles in request after request."""
    kept = sorted(_term_codes(text)[:width])
    return struct.pack(f"{width}i", *kept, *[MISSING] * (width - len(kept)))


def term_codes(value: object) -> list[int]:
    """The distinct codes of a text's words, and then of their n-grams."""
    return _term_codes((token(value) or "")[:MOST_CHARACTERS])


def _term_codes(text: str) -> list[int]:
    text = normalize("NFKC", text).casefold()[:MOST_CHARACTERS]
    terms = [(_cached if len(part) <= _LONGEST_CACHED else _terms)(part) for part in text.split()]
    return list(dict.fromkeys(chain.from_iterable(chain.from_iterable(zip(*terms, strict=True)))))


def _terms(part: str) -> _Terms:
    """`part` has no spaces. In an unspaced script, each two neighbouring characters stand for a
    word, and each character for an n-gram."""
    if not part.isalnum():
        # `\w` would not do, since it parts a word at each vowel sign of the Indic scripts.
        part = "".join(char if category(char)[0] in "LMN" else " " for char in part)
    words: list[str] = []
    ngrams: list[str] = []
    for unspaced, word in _RUN.findall(part):
        if unspaced:
            words += _ngrams(unspaced, 2)
            ngrams += unspaced
        else:
            words.append(f"<{word}>")
            ngrams += _ngrams(words[-1], 3)
    return tuple(map(_code, words)), tuple(map(_code, ngrams))


_cached = lru_cache(1 << 15)(_terms)


def _ngrams(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


def _code(term: str) -> int:
    return FIRST_KNOWN + token_hash(term) % BUCKETS
