"""Tokens and their codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from widerank.features.arrays import Texts, map_array
from widerank.features.index import ABSENT, DictIndex, HashIndex, index_of
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Codes
from widerank.features.spellings import MOST_BOOLEAN_TOKENS, boolean_index, in_normal_form
from widerank.features.values import id_token
from widerank.pacing import yield_to_requests

HELD_WHOLE = 1_100_000
"""Up to this many tokens are indexed in memory; a larger vocabulary is searched in its files."""

CACHED = 200_000
"""How many answers a vocabulary that is not held whole remembers."""

Tokenise = Callable[[object], str | None]

_CACHED_IF_HELD = 16_384  # A dict of the values in use answers one lookup faster than the index.
# Up to so many values are looked up faster one by one than in numpy, by whether `hold` was called.
_FEW = {True: 3, False: 12}


def token_hash(token: str) -> int:
    return xxh3_64_intdigest(token.encode(errors="surrogatepass"))


def _in_pieces(tokens: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(tokens)
    while piece := list(islice(rest, 256)):
        yield piece
        yield_to_requests()


class Vocabulary:
    """The i-th token has the code FIRST_KNOWN + i; any other token has the code UNKNOWN.

    Tokens must be distinct, and should be in the form that `values.token` or `id_token` gives.
    A version of format 1 may hold others, such as `7.0` beside `7`. So a value that is itself a
    token always finds that token.
    """

    def __init__(self, tokens: Texts, hashes: NDArray[np.uint64], order: Codes) -> None:
        self.tokens = tokens
        self._hashes = hashes  # Sorted; `order` gives the place of each one's token.
        self._order = order
        self.recent = DictIndex()
        """The codes of some tokens that were looked up lately. `code` tries this first."""
        self._index: DictIndex | HashIndex = self.recent
        self.held = False
        """Whether every token is indexed in memory. See `hold`."""
        few = len(tokens) <= MOST_BOOLEAN_TOKENS
        self._booleans = boolean_index(list(tokens)) if few else None

    @classmethod
    def of(cls, tokens: Iterable[str]) -> Self:
        texts = Texts.of(tokens)
        hashes = np.fromiter(map(token_hash, texts), np.uint64, len(texts))
        order = np.argsort(hashes, kind="stable").astype(np.int32)
        return cls(texts, hashes[order], order)

    @classmethod
    def open(cls, folder: Path) -> Self:
        tokens = Texts.open(folder)
        if respelt := in_normal_form(tokens):
            return cls.of(respelt)
        return cls(tokens, map_array(folder / "hashes.npy"), map_array(folder / "order.npy"))

    def save(self, folder: Path) -> None:
        self.tokens.save(folder)
        np.save(folder / "hashes.npy", self._hashes)
        np.save(folder / "order.npy", self._order)

    @property
    def size(self) -> int:
        """The number of codes, MISSING and UNKNOWN included."""
        return FIRST_KNOWN + len(self.tokens)

    def hashes(self) -> NDArray[np.uint64]:
        """`token_hash` of each code's token; 0 for MISSING and UNKNOWN."""
        hashes = np.zeros(self.size, np.uint64)
        hashes[FIRST_KNOWN + self._order] = self._hashes
        return hashes

    def codes_of_hashes(self, hashes: NDArray[np.uint64]) -> Codes:
        """The inverse of `hashes`; UNKNOWN for a hash that no token has."""
        if not len(self._hashes):
            return np.full(len(hashes), UNKNOWN, np.int32)
        places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        return np.where(self._hashes[places] == hashes, FIRST_KNOWN + self._order[places], UNKNOWN)

    def hold(self) -> None:
        """Make lookups as fast as they can be, unless the vocabulary is too large for that."""
        if not self.held and len(self.tokens) <= HELD_WHOLE:
            index = index_of(chain.from_iterable(_in_pieces(self.tokens)), len(self.tokens))
            if index is not None:
                self._index, self.held = index, True

    def code(self, value: object, tokenise: Tokenise) -> int:
        if type(value) is str and (code := self.recent.get(value)):
            return code
        if self._booleans and tokenise is not id_token:
            return self._boolean_code(self._booleans, value, tokenise)
        token = tokenise(value)
        if type(value) is str and value != token and (exact := self._code_of(value)) != UNKNOWN:
            return exact
        return MISSING if token is None else self._code_of(token)

    def _code_of(self, token: str) -> int:
        if code := self.recent.get(token):
            return code
        if not self.held:
            return self._search([token])[0]
        if code := self._index.get(token):
            self._remember(token, code)
        return code or UNKNOWN

    @staticmethod
    def _boolean_code(booleans: DictIndex, value: object, tokenise: Tokenise) -> int:
        if type(value) in (bool, str) and (code := booleans.get(value)):
            return code
        token = tokenise(value)
        return MISSING if token is None else booleans.get(token, UNKNOWN)

    def codes(self, values: Sequence[object], tokenise: Tokenise) -> Codes:
        """The same as `code` for each value, many times faster."""
        held = self.held
        if len(values) <= _FEW[held]:
            return np.array([self.code(value, tokenise) for value in values], np.int32)
        booleans = self._booleans if tokenise is not id_token else None
        # Most values are tokens as they stand, or integers; the rest are looked up again.
        whole = type(values[0]) is int and set(map(type, values)) <= {int, str}
        keys = map(str, values) if whole else values
        try:
            codes = (booleans or self._index).find(keys, len(values))
        except TypeError:
            codes = np.full(len(values), ABSENT, np.int32)
        unseen = (codes == ABSENT).nonzero()[0]
        if len(unseen) and booleans:
            codes[unseen] = [self.code(values[index], tokenise) for index in unseen.tolist()]
        elif len(unseen):
            unseen_values = list(map(values.__getitem__, unseen.tolist()))
            tokens = list(map(tokenise, unseen_values))
            if held and tokens == unseen_values and all(tokens):  # Nothing to look up again.
                codes[unseen] = UNKNOWN
                return codes
            codes[unseen] = MISSING
            given = unseen[[token is not None for token in tokens]]
            codes[given] = self._look_up(list(filter(None, tokens)))
            if not held:  # Then the first lookup did not try the values as they stand.
                pairs = zip(unseen.tolist(), unseen_values, tokens, strict=True)
                respelt = [
                    at for at, value, token in pairs if type(value) is str and value != token
                ]
                exact = self._look_up([str(values[at]) for at in respelt])
                codes[respelt] = np.where(exact == UNKNOWN, codes[respelt], exact)
        return codes

    def _look_up(self, tokens: list[str]) -> Codes:
        held, codes = self.held, self._index.find(tokens, len(tokens))
        absent = (codes == ABSENT).nonzero()[0]
        codes[absent] = UNKNOWN if held else self._search([tokens[at] for at in absent.tolist()])
        return codes

    def _search(self, tokens: list[str]) -> list[int]:
        hashes = list(map(token_hash, tokens))
        places = self._hashes.searchsorted(np.array(hashes, np.uint64)).tolist()
        return list(map(self._confirm, tokens, hashes, places))

    def _confirm(self, token: str, hashed: int, place: int) -> int:
        while place < len(self._hashes) and self._hashes.item(place) == hashed:
            index: int = self._order.item(place)
            if self.tokens[index] == token:
                self._remember(token, FIRST_KNOWN + index)
                return FIRST_KNOWN + index
            place += 1
        return UNKNOWN

    def _remember(self, token: str, code: int) -> None:
        """For known tokens only. An unknown one is a client's text, and may be of any length."""
        if len(self.recent) >= (_CACHED_IF_HELD if self.held else CACHED):
            self.recent.clear()
        self.recent[token] = code
