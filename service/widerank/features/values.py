"""What a raw value means. A cell of a log and the same value in JSON mean the same."""

import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from widerank.errors import quoted

Scalar = str | int | float | bool | None
Value = Scalar | Sequence[Scalar]

MISSING_NUMBERS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"])
"""How files spell a missing number, in lower case. In a category these are ordinary values."""

NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")
"""How files spell a number, in lower case."""

_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_NEEDS_CARE = re.compile(r"[\s\[]|\.0|T[rR]|F[aA]")  # Without these, `token` changes no part.
_PRINTED_PART = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]+""")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|.)")
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class BadValueError(ValueError):
    """A value is not of its feature's kind. Callers add where it came from."""


def id_token(value: object) -> str | None:
    """An id as text. Ids are opaque: `42` is `"42"`, and `"042"` is another id."""
    if isinstance(value, str):
        return value.strip() or None
    if value is None:
        return None
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    raise BadValueError(f"an id is a string or an integer, not {quoted(value)}")


def token(value: object) -> str | None:
    """A category as text, or None if missing. `1995`, `1995.0` and `"1995.0"` are `"1995"`."""
    if isinstance(value, str):
        text = value.strip()
        if text.endswith("0") and "." in text and (whole := _WHOLE.fullmatch(text)):
            return whole[1]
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


def as_list(text: str) -> list[Any] | str:
    """The list that text spells in JSON or as Python prints it; any other text as it is."""
    inner = text.strip()
    if not (inner.startswith("[") and inner.endswith("]")):
        return text
    try:
        return msgspec.json.decode(inner, type=list)
    except (msgspec.DecodeError, RecursionError):
        pass
    parts = _PRINTED_PART.findall(inner[1:-1])
    if not any(part[0] in "'\"" for part in parts):
        parts = inner[1:-1].split("," if "," in inner else None)
    return [_printed(part.strip()) for part in parts]


def _printed(part: str) -> str | None:
    """One value of a list as Python or numpy prints it."""
    if part in ("None", "nan"):
        return None
    if len(part) < 2 or part[0] not in "'\"" or part[-1] != part[0]:
        return part
    return _ESCAPE.sub(lambda escape: _unescaped(escape[1]), part[1:-1])


def _unescaped(code: str) -> str:
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    point = int(code[1:], 16)
    return "\ufffd" if 0xD800 <= point < 0xE000 else chr(point)


def list_parts(text: str, separator: str) -> list[Any]:
    """The values that text lists, in brackets or between separators."""
    parts = as_list(text.strip())
    if isinstance(parts, str):
        return parts.split(separator) if parts else []
    return parts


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
    """A number as a float, or NaN if missing."""
    if isinstance(value, float):
        return value
    if value is None:
        return math.nan
    if isinstance(value, str | int):
        # Through text, an integer too large for a float becomes infinite instead of raising.
        text = str(value).strip().lower()
        if NUMBER.fullmatch(text):
            return float(text)
        if text in ("true", "false"):
            return float(text == "true")
        if text in MISSING_NUMBERS:
            return math.nan
    raise BadValueError(f"expected a number, not {quoted(value)}")
