"""What a raw value means. A cell of a log and the same value in JSON mean the same."""

import math
import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from widerank.errors import quoted
from widerank.features.printed import printed_list

Scalar = str | int | float | bool | None
Value = Scalar | Sequence[Scalar]

MISSING_NUMBERS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"])
"""How files spell a missing number, in lower case. In a category these are ordinary values."""

MISSING_ID = "\\N"
"""How Hive, MySQL and Postgres export a null."""

NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")
"""How files spell a number, in lower case."""

BOOLEAN_PAIRS = (("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"), ("1", "0"))
BOOLEANS = {word: word == pair[0] for pair in BOOLEAN_PAIRS for word in pair}
"""How files spell true and false, in lower case."""

EXACT_FLOATS = 2**53
"""From here up, one float stands for several integers."""

_WHOLE = re.compile(r"(-?[0-9]+)\.0*")
# Without these, text is no printed list, and `token` changes none of its parts.
_NEEDS_CARE = re.compile(r"[\s\[{(.\x80-\U0010ffff]|T[rR]|F[aA]")
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class BadValueError(ValueError):
    """A value is not of its feature's kind. Callers add where it came from."""


def normal_form(text: str) -> str:
    """Text in composed Unicode (NFC), and a whole number without a float's `.0`."""
    if not text.isascii():
        return normalize("NFC", text)
    if "." in text and text[-1] in "0." and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return text


def id_token(value: object) -> str | None:
    """An id as text, or None if missing. `42`, `42.0` and `"42.0"` are `"42"`; `"042"` is not."""
    if isinstance(value, str):
        text = value.strip()
        if "." in text or not text.isascii():
            return normal_form(text)
        return text if text and text != MISSING_ID else None
    if value is None:
        return None
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float):
        if math.isnan(value):
            return None
        if abs(value) >= EXACT_FLOATS:
            raise BadValueError(f"the id {quoted(value)} is a float too large to be exact")
        if value.is_integer():
            return str(int(value))
    raise BadValueError(f"an id is a string or an integer, not {quoted(value)}")


def token(value: object) -> str | None:
    """A category as text, or None if missing. `1995`, `1995.0` and `"1995.0"` are `"1995"`."""
    if isinstance(value, str):
        text = value.strip()
        if "." in text or not text.isascii():
            return normal_form(text)
        return _TRUTHS.get(text, text) or None
    if value is None:
        return None
    if isinstance(value, int):
        return token(str(value))
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return token(repr(float(value)))
    raise BadValueError(f"expected one string or number, not {quoted(value)}")


def list_parts(text: str, separator: str) -> list[Any]:
    """The values that text lists, in brackets or between separators."""
    if (printed := printed_list(text)) is not None:
        return printed
    return text.strip().split(separator) if text.strip() else []


def tokens(value: object, separator: str) -> list[str]:
    """A multi-valued feature's categories, from a list or from text such as `a|b` or `["a"]`."""
    parts: Sequence[object]
    if isinstance(value, str):
        if not _NEEDS_CARE.search(value):
            return list(filter(None, value.split(separator)))
        parts = list_parts(value, separator)
    else:
        parts = value if isinstance(value, list | tuple) else [value]
    return [text for part in parts if (text := token(part)) is not None]


def number(value: object) -> float:
    """A number as a float, or NaN if missing. A boolean is 1 or 0."""
    if isinstance(value, float):
        return value
    if value is None:
        return math.nan
    if isinstance(value, str | int):
        # Through text, an integer too large for a float becomes infinite instead of raising.
        text = str(value).strip().lower()
        if NUMBER.fullmatch(text):
            return float(text)
        if text in BOOLEANS:
            return float(BOOLEANS[text])
        if text in MISSING_NUMBERS:
            return math.nan
    raise BadValueError(f"expected a number, not {quoted(value)}")
