"""A multi-valued feature's lists as flat arrays, so that each distinct part is read only once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Self

import msgspec
import numpy as np
import polars as pl

from widerank.features.kinds.multi import MultiCodec, distinct_pairs
from widerank.features.spec import Codes, Feature
from widerank.features.values import BadValueError, Value, list_parts, token
from widerank_export.formats.cells import Cells, Integers, factorise

BRACKETED = r"(?s)^\s*(?:\[.*\]|\{.*\}|\((?:['\"0-9-].*,.*)?\)|array\(\[.*\)|set\(\))\s*$"
"""Text that looks like a printed list."""

_LISTS_AT_ONCE = 1 << 13
_PLAIN_PARTS = {'"': r'"[^"\\\x00-\x1f]*"', "'": r"'[^'\\]*'", "": "(?:0|-?[1-9][0-9]*)"}
"""By quote, the parts of a list in brackets that need no parser."""


@dataclass(frozen=True)
class TokenLists:
    """List `owners[i]` holds `tokens[members[i]]`. Lists and their members keep their order."""

    tokens: list[str]
    members: Integers
    owners: Integers
    length: int

    @classmethod
    def of(cls, texts: pl.Series, separator: str) -> Self:
        """What `tokens` makes of each text."""
        return cls.of_parts(_split(texts, separator))

    @classmethod
    def of_parts(cls, lists: pl.Series) -> Self:
        parts, index = factorise(lists.explode(empty_as_null=False))
        spelt = list(map(token, parts))
        distinct = dict(zip(dict.fromkeys(filter(None, spelt)), count()))
        members = np.array([distinct[part] if part else -1 for part in spelt], np.int32)[index]
        owners = np.arange(len(lists), dtype=np.int32).repeat(lists.list.len().to_numpy())
        return cls(list(distinct), members[members >= 0], owners[members >= 0], len(lists))

    @classmethod
    def in_cells(cls, cells: Cells, feature: Feature) -> Self:
        """A list for each of the distinct texts."""
        return cls.of_parts(split_cells(cells, feature.separator))

    @classmethod
    def in_table(cls, values: Iterable[Value]) -> Self:
        """From lists of tokens, with None for an empty one."""
        texts = [msgspec.json.encode(value or []).decode() for value in values]
        return cls.of(pl.Series(texts, dtype=pl.String), "|")

    def values(self) -> list[list[str]]:
        flat = np.array(self.tokens, object)[self.members].tolist()
        ends = self.owners.searchsorted(np.arange(self.length + 1)).tolist()
        return [flat[start:end] for start, end in pairwise(ends)]

    def tally(self, uses: Integers) -> tuple[Integers, int]:
        """How many rows list each token, if `uses` rows take each list; and the largest set."""
        owners, members = distinct_pairs(self.owners, self.members)
        rows = np.bincount(members, uses[owners], len(self.tokens)).astype(np.int64)
        return rows, int(np.bincount(owners).max(initial=0))

    def set_numbers(self) -> Integers:
        """A number for each list, which is the same for lists of the same tokens in any order."""
        owners, members = distinct_pairs(self.owners, self.members)
        keys = np.random.default_rng(0).integers(1 << 63, size=len(self.tokens))
        sums = np.zeros(self.length, np.int64)
        np.add.at(sums, owners, keys[members])
        return np.unique(sums, return_inverse=True)[1]

    def codes(self, codec: MultiCodec) -> Codes:
        codes = codec.vocabulary.codes(self.tokens, token)
        return codec.rows(self.owners, codes[self.members], self.length)


def list_batches(length: int) -> list[slice]:
    """A table's column in slices, for each of which the flat arrays stay small."""
    return [slice(start, start + _LISTS_AT_ONCE) for start in range(0, length, _LISTS_AT_ONCE)]


def split_cells(cells: Cells, separator: str) -> pl.Series:
    """The parts of each distinct text as they are spelt, with "" for a missing part."""
    try:
        return _split(cells.texts, separator)
    except BadValueError:
        nested = np.array([_is_nested(text, separator) for text in cells.texts])
        raise cells.error(nested, "{} is not a flat list; list plain values") from None


def _split(texts: pl.Series, separator: str) -> pl.Series:
    """If all the texts are spelt in one plain way, polars splits them ten times faster."""
    if not texts.str.contains(r"^\s*(?:[\[{(]|array\(|set\()").any():
        return _parts(texts, separator)
    if texts.str.contains(r"^(?:\{[0-9,]*\})?$").all():
        return _parts(texts.str.strip_chars("{}"), ",")
    for quote, part in _PLAIN_PARTS.items():
        for comma in (",", ", "):
            if texts.str.contains(rf"^(?:\[(?:{part}(?:{comma}{part})*)?\])?$").all():
                inner = texts.str.strip_chars("[]").str.strip_prefix(quote).str.strip_suffix(quote)
                return _parts(inner, quote + comma + quote)
    return pl.Series([_spelt_parts(text, separator) for text in texts], dtype=pl.List(pl.String))


def _parts(texts: pl.Series, separator: str) -> pl.Series:
    texts = texts.str.strip_chars()
    return pl.select(
        pl.when(texts != "").then(texts.str.split(separator)).otherwise([])
    ).to_series()


def _spelt_parts(text: str, separator: str) -> list[str]:
    parts = list_parts(text, separator)
    return [part if isinstance(part, str) else token(part) or "" for part in parts]


def _is_nested(text: str, separator: str) -> bool:
    return any(isinstance(part, list | dict) for part in list_parts(text, separator))
