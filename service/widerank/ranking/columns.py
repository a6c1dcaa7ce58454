"""Raw values as the formula and the rules take them: an array for each name."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from widerank.features.contract import Array
from widerank.features.kinds import CODECS
from widerank.features.kinds.date import DateCodec, iso_seconds
from widerank.features.spec import Feature, Kind
from widerank.features.values import BadValueError, number, token, tokens

Tokens = tuple[str, ...]
"""A value as distinct categories: none if it is missing, and several if it is a list."""

NO_KEY, SEVERAL = 0, 1

_PLAIN_NUMBERS = frozenset([int, float, bool, type(None)])
_TEXTS = frozenset([str, type(None)])


class Form(IntEnum):
    NUMBER = 0
    """float64, with NaN for a missing value. A date is its Unix time."""
    KEY = 1
    """int64: a category as `key_of` gives it, NO_KEY or SEVERAL. Comparing these is many times
    faster than comparing tokens. Where a column has any SEVERAL, its TOKENS are read too."""
    TOKENS = 2
    RAW = 3


_DTYPES = {Form.NUMBER: np.dtype(np.float64), Form.KEY: np.dtype(np.int64)}


def key_of(category: str) -> int:
    """A 64-bit hash, which holds in this process only."""
    return hash(category) | 2


class Use(NamedTuple):
    """A name as it was written, and the form in which it is needed."""

    name: str
    form: Form

    def as_tokens(self) -> "Use":
        return Use(self.name, Form.TOKENS)


Columns = Mapping[Use, Array]
"""Each array has an entry for each candidate, or one entry that they all share."""


class Converter:
    """Puts one name's values in one form."""

    def __init__(self, form: Form, feature: Feature | None) -> None:
        self.form = form
        self.dtype = _DTYPES.get(form, np.dtype(object))
        self._is_number = feature is not None and feature.kind is Kind.NUMBER
        self._date = feature if feature and feature.kind is Kind.DATE else None
        self._separator = feature.separator if feature and CODECS[feature.kind].is_list else None

    def sent(self, values: Sequence[object]) -> Array:
        """Raises `BadValueError` for a value that has no such form."""
        is_plain = self.form is Form.NUMBER and not self._date
        if is_plain and _PLAIN_NUMBERS.issuperset(map(type, values)):
            with suppress(OverflowError):
                return np.array(values, np.float64)
        convert: Callable[[object], object] = self._convert
        if _TEXTS.issuperset(map(type, values)):  # Many candidates share a category.
            convert = {value: convert(value) for value in dict.fromkeys(values)}.__getitem__
        return np.fromiter(map(convert, values), self.dtype, len(values))

    def stored(self, values: Sequence[object]) -> Array:
        """A value that has no such form is missing."""
        try:
            return self.sent(values)
        except BadValueError:
            return self.sent(list(map(self._readable, values)))

    def listed(self, values: Sequence[object]) -> int:
        """About how many categories the lists among these values have, without reading them."""
        return sum(length for length in map(self._length, values) if length > 1)

    def _readable(self, value: object) -> object:
        try:
            self._convert(value)
        except BadValueError:
            return None
        return value

    def _convert(self, value: object) -> object:
        value = None if value is UNSET else value
        if self.form is Form.RAW:
            return value
        if self.form is Form.NUMBER:
            return DateCodec.parse(self._date, value)[0] if self._date else _number(value)
        if self.form is Form.TOKENS:
            return self._tokens(value)
        if self._length(value) > 1:
            return SEVERAL
        categories = self._tokens(value)
        if len(categories) == 1:
            return key_of(categories[0])
        return SEVERAL if categories else NO_KEY

    def _tokens(self, value: object) -> Tokens:
        if self._separator or isinstance(value, list | tuple):
            return tuple(dict.fromkeys(tokens(value, self._separator or "")))
        text = token(number(value) if self._is_number else value)
        return () if text is None else (text,)

    def _length(self, value: object) -> int:
        if isinstance(value, str) and self._separator:
            return 1 + value.count(self._separator) + value.count(",")
        return len(value) if isinstance(value, list | tuple) else 1


def _number(value: object) -> float:
    seconds = iso_seconds(value) if isinstance(value, str) else None
    return number(value) if seconds is None else seconds


def is_numeric(text: str) -> bool:
    try:
        return not math.isnan(_number(text))
    except BadValueError:
        return False
