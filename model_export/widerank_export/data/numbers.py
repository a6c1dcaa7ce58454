"""Numbers as spreadsheets write them, respelt as the encoder reads them."""

import re
from collections.abc import Iterable
from decimal import Decimal

import polars as pl

from widerank.errors import quoted
from widerank.features.values import BadValueError

_DRESSED = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−]?)[$€£¥₹]?\s?(?P<late_sign>[-−]?)"
    r"(?P<digits>[0-9.,](?:[0-9.,]|[\s'’](?=[0-9]{3}))*)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"\s?(?:[$€£¥₹]|(?P<percent>%))?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[1-9][0-9]{{0,2}}(?:[{group}\s'’][0-9]{{3}})+|[0-9]+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_SAMPLED_ROWS = 1000


def marks_shown(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some text proves: `1,5` shows a comma, and `1,234` shows nothing."""
    shown = set()
    for text in texts:
        if ("," in text or "." in text) and (found := _DRESSED.fullmatch(text.strip())):
            fitting = [mark for mark in _DIGITS if _DIGITS[mark].fullmatch(found["digits"])]
            if len(fitting) == 1:
                shown.add(fitting[0])
    return shown


def decimal_mark(frame: pl.DataFrame) -> str | None:
    """The mark that a file's first rows use, if its numeric columns agree on one."""
    shown: set[str] = set()
    for column in frame.head(_SAMPLED_ROWS):
        texts = column.drop_nulls().unique().to_list()
        digits = [text.strip() for text in texts if any(map(str.isdigit, text))]
        if all(map(_is_number, digits)):
            shown |= marks_shown(digits)
    return shown.pop() if len(shown) == 1 else None


def respell(text: str, mark: str | None) -> str:
    """`1.234,5 €` as `1234.5`. Text that is no such number comes back as it is."""
    found = _DRESSED.fullmatch(text.strip())
    if not found:
        return text
    if mark is None and "," in found["digits"] and _is_number(text):
        raise BadValueError(
            f"cannot tell whether the comma in {quoted(text)} marks decimals or thousands"
        )
    mark = mark or "."
    if not _DIGITS[mark].fullmatch(found["digits"]):
        return text
    digits = re.sub(f"[^0-9{mark}]", "", found["digits"]).replace(",", ".")
    if found["percent"]:
        digits = f"{Decimal(digits).scaleb(-2):f}"
    negative = found["open"] or found["late_sign"] or found["sign"] in ("-", "−")
    return f"{'-' if negative else ''}{digits}{found['exponent'] or ''}"


def _is_number(text: str) -> bool:
    found = _DRESSED.fullmatch(text.strip())
    return bool(found and any(digits.fullmatch(found["digits"]) for digits in _DIGITS.values()))
