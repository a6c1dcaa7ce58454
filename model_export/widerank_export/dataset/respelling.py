"""Whether unknown values are known ones spelt another way, such as `0501` for `501`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import polars as pl

from widerank.features.arrays import Texts
from widerank_export.formats.cells import share_matching

_MOST_KNOWN = 200_000
"""A larger vocabulary is sampled, and the rows found are scaled up."""
_MOST_MERGED = 0.05
_JUDGED_LOOKS = 1000

_UUID = r"^([0-9a-f]{8})-([0-9a-f]{4})-([0-9a-f]{4})-([0-9a-f]{4})-([0-9a-f]{12})$"
_THOUSANDS = r"^\d{1,3}(?:[, ]\d{3})+$"
_SCIENTIFIC = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
_HASH = r"^[0-9a-fA-F-]{16,}$"


@dataclass(frozen=True)
class Respelling:
    """One way in which unknown values match known ones, and the commonest example of it."""

    given: str
    known: str
    rows: int
    values: int
    is_certain: bool
    """False if new values could match this way by chance, as the guest `g17` matches user `17`."""


def respellings(unknown: Mapping[str, int], vocabulary: Texts) -> Iterator[Respelling]:
    """`unknown` has the number of rows for each value that `vocabulary` lacks."""
    step = len(vocabulary) // _MOST_KNOWN + 1
    known = pl.Series([vocabulary[at] for at in range(0, len(vocabulary), step)], dtype=pl.String)
    given = pl.Series(list(unknown), dtype=pl.String)
    if known.is_empty() or given.is_empty():
        return
    counts = pl.DataFrame({"given": given, "rows": list(unknown.values())})
    for given_keys, known_keys, is_certain in _comparisons(given, known):
        pairs = counts.with_columns(key=given_keys).join(
            pl.DataFrame({"known": known, "key": known_keys}).unique("key", keep="first"), "key"
        )
        if len(pairs):
            example = pairs.sort("rows", "given", descending=[True, False]).row(0, named=True)
            rows = min(int(pairs["rows"].sum()) * step, sum(unknown.values()))
            yield Respelling(example["given"], example["known"], rows, len(pairs), is_certain)


def look_hashed(unknown: Iterable[str], vocabulary: Texts) -> bool:
    """Whether one side holds hashes or UUIDs, and the other holds none or another sort."""
    given, known = (
        _hash_length(_plain(pl.Series(list(islice(texts, _JUDGED_LOOKS)), dtype=pl.String)))
        for texts in (unknown, vocabulary)
    )
    return given != known


def _comparisons(given: pl.Series, known: pl.Series) -> Iterator[tuple[pl.Series, pl.Series, bool]]:
    """Keys for both sides, under each way of respelling that could apply."""
    plain_given, plain_known = _plain(given), _plain(known)
    if _keeps_apart(plain_known):
        yield plain_given, plain_known, True
    if _keeps_apart(leading := _leading_digits(known)):
        yield _leading_digits(given), leading, False
    if _mostly(given, _SCIENTIFIC) != _mostly(known, _SCIENTIFIC):
        yield _rounded(given), _rounded(known), True
    (given_start, given_end), (known_start, known_end) = map(_affixes, (plain_given, plain_known))
    if _is_extended(given_start, known_start) and _is_extended(given_end, known_end):
        yield (
            _unpadded(plain_given.str.strip_prefix(given_start).str.strip_suffix(given_end)),
            _unpadded(plain_known.str.strip_prefix(known_start).str.strip_suffix(known_end)),
            False,
        )


def _plain(texts: pl.Series) -> pl.Series:
    """Without case, accents, quotes, zero-padding, a UUID's hyphens or a choice of word gap."""
    texts = texts.str.to_lowercase().str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", "")
    texts = texts.str.replace(r"^b'|^0x|^\\x", "").str.strip_chars("\"'{}[]() ")
    texts = texts.str.replace(_UUID, "$1$2$3$4$5")
    texts = texts.str.replace_all("[, ]", "").zip_with(texts.str.contains(_THOUSANDS), texts)
    return _unpadded(texts.str.replace_all(r"[\s_-]+", "-"))


def _unpadded(texts: pl.Series) -> pl.Series:
    return texts.str.replace(r"^(\D*)0+(\d+)$", "$1$2")


def _leading_digits(texts: pl.Series) -> pl.Series:
    """What is left of a long number that has been through a float or a spreadsheet."""
    return texts.str.extract(r"^(\d{14})\d{2,}$") + texts.str.len_bytes().cast(pl.String)


def _rounded(texts: pl.Series) -> pl.Series:
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers.round_sig_figs(3).cast(pl.String)


def _keeps_apart(keys: pl.Series) -> bool:
    """Where known values differ only by case, say, a difference in case is no respelling."""
    keys = keys.drop_nulls()
    return len(keys) > 0 and keys.n_unique() >= (1 - _MOST_MERGED) * len(keys)


def _mostly(texts: pl.Series, pattern: str) -> bool:
    return share_matching(texts, pattern) > 0.5


def _affixes(texts: pl.Series) -> tuple[str, str]:
    """The start and the end that all the texts share, short of any digits next to the rest."""
    if len(texts) < 2:
        return "", ""
    start, end = (
        os.path.commonprefix([str(ordered.min()), str(ordered.max())]).rstrip("0123456789")  # noqa: RUF071
        for ordered in (texts, texts.str.reverse())
    )
    return start, end[::-1]


def _is_extended(first: str, second: str) -> bool:
    """`u` and `user-` may mark the same ids. `old` and `new`, or `day1-` and `day2-`, do not."""
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter) or longer.endswith(shorter)


def _hash_length(texts: pl.Series) -> int | None:
    if not (_mostly(texts, _HASH) and _mostly(texts, "[a-f]")):
        return None
    return int(texts.str.len_bytes().mode().sort()[0])
