"""Numbers as spreadsheets write them, respelt as the encoder reads them."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import polars as pl

from widerank.errors import quoted
from widerank.features.values import BadValueError

Mark = Literal[".", ",", "likely .", "either"]
"""A file's decimal mark. The last two are for a file in which no number shows it.

Then `1,234` is ambiguous. With "either", for a file separated by semicolons, so is `1.234`.
"""

AMBIGUOUS = "cannot tell whether"
"""How the problem with a number starts, if it is a good number under either decimal mark."""

_DRESSED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−]?)[$€£¥₹]?\s?(?P<late_sign>[-−]?)"
    r"(?P<digits>[0-9.,](?:[0-9.,]|[\s'\u2019](?=[0-9]{3}))*)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"\s?(?:[$€£¥₹]|(?P<percent>%))?(?P<last_sign>-?)(?(open)\))"
)
_GROUPED = (
    r"(?:[1-9][0-9]{{0,2}}(?:[{group}\s'\u2019][0-9]{{3}})+|[0-9]+|(?=[{mark}][0-9]))"
    r"(?:[{mark}][0-9]*)?"
)
_DIGITS: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(_GROUPED.format(mark=".", group=",")),
    ",": re.compile(_GROUPED.format(mark=",", group=".")),
}
_SAMPLED_ROWS = 1000


def marks_shown(texts: Iterable[str]) -> set[Mark]:
    """The decimal marks that some text proves: `1,5` shows a comma, and `1,234` shows nothing."""
    shown = set()
    for text in texts:
        if ("," in text or "." in text) and (found := _DRESSED.fullmatch(text.strip())):
            fitting = [mark for mark in _DIGITS if _DIGITS[mark].fullmatch(found["digits"])]
            if len(fitting) == 1:
                shown.add(fitting[0])
    return shown


def decimal_mark(frame: pl.DataFrame, separator: str) -> Mark:
    """The mark that a file's first rows use, as far as its numeric columns agree on one."""
    shown: set[Mark] = set()
    for column in frame.head(_SAMPLED_ROWS):
        texts = column.drop_nulls().unique().to_list()
        digits = [text.strip() for text in texts if any(map(str.isdigit, text))]
        if all(map(_is_number, digits)):
            shown |= marks_shown(digits)
    if len(shown) == 1:
        return shown.pop()
    return "either" if separator == ";" else "likely ."


def respell(text: str, mark: Mark) -> str:
    """`1.234,5 €` as `1234.5`. Text that is no such number comes back as it is."""
    found = _DRESSED.fullmatch(text.strip())
    if not found:
        return text
    if mark not in _DIGITS:
        doubtful = "," in text or (mark == "either" and "." in text)
        if doubtful and _is_number(text):
            raise BadValueError(f"{AMBIGUOUS} {quoted(text)} has decimals or thousands")
        mark = "."
    if not _DIGITS[mark].fullmatch(found["digits"]):
        return text
    digits = re.sub(f"[^0-9{mark}]", "", found["digits"]).replace(",", ".")
    if found["percent"]:
        digits = f"{Decimal(digits).scaleb(-2):f}"
    negative = found["open"] or found["late_sign"] or found["last_sign"] or found["sign"].strip("+")
    return f"{'-' if negative else ''}{digits}{found['exponent'] or ''}"


def _is_number(text: str) -> bool:
    found = _DRESSED.fullmatch(text.strip())
    return bool(found and any(digits.fullmatch(found["digits"]) for digits in _DIGITS.values()))
