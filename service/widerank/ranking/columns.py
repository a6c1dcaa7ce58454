"""Raw values as the formula and the rules take them: an array for each name."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from widerank.features.contract import Array
from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Kind
from widerank.features.values import BadValueError, number, token, tokens

Tokens = tuple[str, ...]
"""A value as distinct categories: none if it is missing, and several if it is a list."""

_PLAIN_NUMBERS = frozenset([int, float, bool, type(None)])


class Form(IntEnum):
    NUMBER = 0
    """float64, with NaN for a missing value."""
    TOKENS = 1
    RAW = 2


class Use(NamedTuple):
    """A name as it was written, and the form in which it is needed."""

    name: str
    form: Form


Columns = Mapping[Use, Array]
"""Each array has an entry for each candidate, or one entry that they all share."""


class Converter:
    """Puts one name's values in one form."""

    def __init__(self, form: Form, feature: Feature | None) -> None:
        self.form = form
        self.dtype = np.dtype(np.float64 if form is Form.NUMBER else object)
        self._is_number = feature is not None and feature.kind is Kind.NUMBER
        self._separator = feature.separator if feature and CODECS[feature.kind].is_list else None

    def sent(self, values: Sequence[object]) -> Array:
        """Raises `BadValueError` for a value that has no such form."""
        if self.form is Form.NUMBER and _PLAIN_NUMBERS.issuperset(map(type, values)):
            with suppress(OverflowError):
                return np.array(values, np.float64)
        return np.fromiter(map(self._convert, values), self.dtype, len(values))

    def stored(self, values: Sequence[object]) -> Array:
        """A value that has no such form is missing."""
        try:
            return self.sent(values)
        except BadValueError:
            return self.sent(list(map(self._readable, values)))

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
            return number(value)
        if self._separator or isinstance(value, list | tuple):
            return tuple(dict.fromkeys(tokens(value, self._separator or "")))
        text = token(number(value) if self._is_number else value)
        return () if text is None else (text,)


def is_numeric(text: str) -> bool:
    try:
        return not math.isnan(number(text))
    except BadValueError:
        return False
