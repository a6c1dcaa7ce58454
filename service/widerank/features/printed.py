"""Lists as JSON, Python, numpy and Postgres print them."""

import re
from typing import Any

import msgspec

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_SPACED_PART = re.compile(rf"{_QUOTED}|[^\s,]+")
_COMMA_PART = re.compile(rf"{_QUOTED}|[^\s,][^,]*")
_ARRAY = re.compile(r"array\((\[.*\])(?:,\s*dtype=[^)]*)?\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"({_QUOTED})|np\.\w+\(({_QUOTED}|[^()]*)\)")
_EXPONENT = re.compile(r"-?[0-9]\.[0-9]*e[+-][0-9]+")
_OBJECT = re.compile(rf"\s*(?:{_QUOTED})\s*:")
_TUPLE = re.compile(rf"(?:(?:{_QUOTED}|[-0-9.]+)(?:, ?|$))*+")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|.)")


def as_list(text: str) -> list[Any] | str:
    """The list that text spells in square brackets; any other text as it is."""
    inner = text.strip()
    if not (inner.startswith("[") and inner.endswith("]")):
        return text
    try:
        return msgspec.json.decode(inner, type=list)
    except (msgspec.DecodeError, RecursionError):
        pass
    inner = inner[1:-1]
    if "np." in inner:
        inner = _NUMPY_SCALAR.sub(lambda found: found[1] or found[2], inner)
    parts = _SPACED_PART.findall(inner)
    if not any(part[0] in "'\"" for part in parts):
        parts = inner.split("," if "," in inner else None)
    return [_value(part.strip()) for part in parts]


def printed_list(text: str) -> list[Any] | None:
    """Like `as_list`, and also `{a,b}`, `('a', 'b')` and `array([1, 2])`. None for other text."""
    text = text.strip()
    inner = text[1:-1]
    if text.startswith("{") and text.endswith("}"):
        if _OBJECT.match(inner):
            return None
        if inner.startswith("{"):
            return [[inner]]  # A nested list, which no feature takes.
        return [_value(part.strip()) for part in _COMMA_PART.findall(inner)]
    if text == "set()":
        return []
    # `(no genres listed)` and `(1995)` are values, and a tuple of one ends in a comma.
    if text.startswith("(") and text.endswith(")") and ("," in inner or not inner):
        return list(map(_value, _SPACED_PART.findall(inner))) if _TUPLE.fullmatch(inner) else None
    array = _ARRAY.fullmatch(text)
    values = as_list(array[1] if array else text)
    return None if isinstance(values, str) else values


def _value(part: str) -> str | float | None:
    if part in ("None", "nan", "NULL"):
        return None
    if len(part) < 2 or part[0] not in "'\"" or part[-1] != part[0]:
        return float(part) if _EXPONENT.fullmatch(part) else part
    return _ESCAPE.sub(lambda escape: _unescaped(escape[1]), part[1:-1])


def _unescaped(code: str) -> str:
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    point = int(code[1:], 16)
    return "\ufffd" if 0xD800 <= point < 0xE000 else chr(point)
