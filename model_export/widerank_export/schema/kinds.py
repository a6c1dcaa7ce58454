"""What a column holds, judged by its name and a sample of its values."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from widerank.features.printed import printed_list
from widerank.features.spec import Kind
from widerank.features.values import MISSING_NUMBERS
from widerank_export.formats.cells import Cells, Doubles, share_matching
from widerank_export.formats.lists import BRACKETED
from widerank_export.formats.numbers import Mark
from widerank_export.formats.numeric_times import unix_seconds
from widerank_export.formats.times import are_dates, are_instants, are_times_of_day
from widerank_export.schema.names import (
    names_codes,
    names_quantity,
    names_row,
    names_time,
    names_version,
)

RAW_TIME = "a raw time"
FREE_TEXT = "free text"
PROSE = r"\S\s+\S+\s+\S"
FRACTION = re.compile(r"-?\d+\.\d*[1-9]\d*|-?[\d.]+e-\d+")
_LEVELS = 8
_QUARTER_HOURS = 96
_ENOUGH = 20
"""Fewer values than this can all differ by chance."""


@dataclass(frozen=True)
class KindGuess:
    kind: Kind = Kind.CATEGORY
    separator: str = "|"
    objection: str | None = None
    """Why the column should be left out, if it should."""
    may_be_codes: bool = False
    """Whole numbers of which neither the name nor the spelling says what they are."""
    owners: int = 0
    """How many different rows, users or items have a value."""


_VECTOR = KindGuess(
    Kind.MULTI, objection="lists of numbers; give them one length, or give each number a column"
)
_DECLARED = {"token_seq": KindGuess(Kind.MULTI, " "), "float_seq": replace(_VECTOR, separator=" ")}


def guess_kind(cells: Cells, kind: Kind | None, *, owners: int, per: str, total: int) -> KindGuess:
    """Judge a sample with `owners` different rows, users or items (`per`) that have a value.

    `total` is the number of rows that the sample was drawn from. `kind` is the user's
    choice, if any; failing that, a kind that the file declares is taken.
    """
    texts = cells.texts.str.strip_chars()
    given = texts.filter(texts != "").unique().sort()
    name = cells.origin.column
    if given.is_empty():
        return KindGuess()
    declared = None if kind else cells.origin.declared
    if declared in _DECLARED:
        return _DECLARED[declared]
    unique = owners >= _ENOUGH and len(given) >= 0.99 * owners
    category = KindGuess(
        objection=f"a unique key: another value for each {per}" if unique else None
    )
    if kind is Kind.CATEGORY or declared == "token":
        return category
    if share_matching(given, BRACKETED) > 0.5 and (guess := _guess_lists(given)):
        return guess

    if (numbers := _numbers(cells, given)) is not None:
        whole = bool((numbers == numbers.round()).all())
        if per == "row" and (names_time(name) or _rise_as_times(numbers)) and are_instants(numbers):
            return KindGuess(Kind.NUMBER, objection=RAW_TIME)
        each_row = per == "row" or len(numbers) == total
        if whole and each_row and _counts_rows(numbers, name, total):
            return KindGuess(Kind.NUMBER, objection="a row number")
        if declared == "float":
            return KindGuess(Kind.NUMBER)
        if not _are_codes(given, name, whole):
            return KindGuess(Kind.NUMBER, may_be_codes=whole and not (kind or names_quantity(name)))
    elif are_dates(given):
        if per == "row":
            return KindGuess(objection=RAW_TIME)
    elif per == "row" and len(given) > _QUARTER_HOURS and are_times_of_day(given):
        return KindGuess(objection="a time of day; add its hour to the log to use it")
    elif separator := _separator(given):
        return KindGuess(Kind.MULTI, separator)
    elif len(given) >= max(_ENOUGH, owners / 2) and share_matching(given, PROSE) > 0.5:
        return KindGuess(objection=FREE_TEXT)
    return category


def _numbers(cells: Cells, given: pl.Series) -> Doubles | None:
    """Each row's number, if the column is meant to hold numbers."""
    spelt = given.filter(~given.str.to_lowercase().is_in(list(MISSING_NUMBERS)))
    if (
        spelt.is_empty()
        or share_matching(spelt, r"^[^A-Za-z]*\d[^A-Za-z]*(?:[eE][-+]?\d+)?$") < 0.5
    ):
        return None
    # Ids such as `101,205,300` fit the pattern of thousands, but never have a group like `,050`.
    if share_matching(spelt, r",.*,") and not share_matching(spelt, r",0|\.") and _separator(given):
        return None
    if len(spelt) <= _LEVELS and share_matching(spelt, r"(?i)^(?:[tfyn]|yes|no)$"):
        return None  # Among a few levels, `F` or `N` need not be false.
    # An ambiguous `1,234` is a number either way. Fitting reports the ambiguity later.
    mark: Mark = "," if cells.origin.decimal_mark == "," else "."
    values, problems = replace(cells, origin=replace(cells.origin, decimal_mark=mark)).try_numbers()
    numbers: Doubles = values[cells.index]
    numbers = numbers[np.isfinite(numbers)]
    if problems:
        # A few words among many numbers are bad cells. Among a few integers, as in 1, 2, `many`,
        # they show that the column is a category.
        quantities = len(spelt) > _LEVELS or (numbers != numbers.round()).any()
        rare = cells.counts()[list(problems)].sum() <= max(1, len(numbers) / 20)
        few = len(problems) <= len(spelt) / _ENOUGH
        if not quantities or not (rare or few) or _separator(given):
            return None
    return numbers if len(numbers) else None


def _rise_as_times(numbers: Doubles) -> bool:
    """Whether a column runs through the log like Unix times of this century, whatever its name."""
    seconds = unix_seconds(numbers)
    in_order = len(numbers) >= _ENOUGH and (np.diff(numbers) >= 0).mean() > 0.95
    return bool(in_order and ((seconds > 9.5e8) & (seconds < 2.2e9)).all())


def _counts_rows(numbers: Doubles, name: str, total: int) -> bool:
    if names_row(name):
        return len(np.unique(numbers)) > len(numbers) / 10 or (np.diff(numbers) > 0).mean() > 0.9
    if len(numbers) < _ENOUGH:
        return False
    dense = np.ptp(numbers) < 2 * total
    # Rising almost throughout allows for a count that starts again in each file.
    rising = (np.diff(numbers) > 0).mean() > 0.995
    return bool(dense and (rising or len(np.unique(numbers)) == len(numbers)))


def _are_codes(given: pl.Series, name: str, whole: bool) -> bool:
    # Zero-padding marks a code, except to two digits, as hours and months are written. Numbers of
    # over 15 digits must be codes too, since floats cannot tell them apart.
    padded_or_long = given.str.contains(r"^(0\d{2,}|-?\d{16,})$").any()
    return names_version(name) or (whole and (names_codes(name) or padded_or_long))


def _guess_lists(given: pl.Series) -> KindGuess | None:
    """None if the brackets hold no lists, as around a GUID."""
    sample = given.gather_every(len(given) // 200 + 1)
    lists = [printed for text in sample if (printed := printed_list(text)) is not None]
    in_braces = share_matching(sample, r"^\{") > 0.5
    if len(lists) < len(sample) / 2:
        return (
            KindGuess(objection="nested objects; give each field a column") if in_braces else None
        )
    parts = [part for printed in lists for part in printed]
    if any(isinstance(part, list | dict) for part in parts):
        return KindGuess(Kind.MULTI, objection="nested lists")
    if in_braces and all(len(printed) == 1 for printed in lists):
        return None
    if sum(bool(FRACTION.fullmatch(str(part))) for part in parts) > len(parts) / 2:
        return _VECTOR
    return KindGuess(Kind.MULTI)


def _separator(given: pl.Series) -> str | None:
    """`|` always makes a list. Other separators occur in names too, so the parts must recur."""
    if share_matching(given, r"\|") >= 0.02:
        return "|"
    sample = given.gather_every(len(given) // 2000 + 1)
    for separator in ";, ":
        if share_matching(sample, separator) < 0.2:
            continue
        lists = [[part.strip() for part in text.split(separator)] for text in sample]
        parts = Counter(part for parts in lists for part in parts)
        recur = parts.total() >= 2 * len(parts) and len(set(map(len, lists))) > 1
        coded = sum(any(map(str.isdigit, part)) for part in parts) > 0.9 * len(parts)
        if recur and (separator != " " or coded):
            return separator
    return None
