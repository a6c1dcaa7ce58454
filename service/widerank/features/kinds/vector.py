"""A vector: a fixed number of floats, such as a sentence model's embedding."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import FLOATS, Array
from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, MISSING, Codes, Feature
from widerank.features.values import MISSING_NUMBERS, BadValueError, Value, list_parts, number

_LARGEST = 16
_SIGNS = 4


class VectorCodec(Codec):
    """The floats times the feature's scale, cut at ±16. A missing vector is all zeros."""

    encoding = FLOATS
    is_list = True
    is_long = True
    can_be_crossed = False
    match = "floats"
    size = FIRST_KNOWN + 2**_SIGNS

    @classmethod
    def parse(cls, feature: Feature, value: object) -> Array | None:
        parts = value
        if isinstance(value, str):
            is_missing = value.strip().lower() in MISSING_NUMBERS
            parts = None if is_missing else list_parts(value, feature.separator)
        if parts is None:
            return None
        if not isinstance(parts, list | tuple):
            raise BadValueError(f"expected a list of {feature.width} numbers, not {quoted(value)}")
        if parts and len(parts) != feature.width:
            raise BadValueError(f"expected {feature.width} numbers, not {len(parts):,}")
        floats = _floats(parts)
        if np.isfinite(floats).all():
            return floats if parts else None
        # A tensor has no other way to leave one row out.
        if np.isnan(floats).all():
            return None
        raise BadValueError(f"expected {feature.width} numbers, but some are missing or infinite")

    def one(self, value: object) -> Array:
        return self.many([value])

    def many(self, values: Sequence[object]) -> Array:
        rows = _plain_rows(values, self.feature.width)
        if rows is None:
            rows = np.zeros((len(values), self.feature.width))
            for row, value in zip(rows, values, strict=True):
                if (floats := self.parse(self.feature, value)) is not None:
                    row[:] = floats
        limit = _LARGEST / self.feature.scale
        return np.asarray(rows.clip(-limit, limit) * self.feature.scale, np.float32)

    def as_codes(self, columns: Array) -> Codes:
        """The signs of a few sums of the floats, which tell roughly where a vector points."""
        signs = [columns[:, start::_SIGNS].sum(1) > 0 for start in range(_SIGNS)]
        codes = FIRST_KNOWN + np.packbits(signs, 0, "little")[0].astype(np.int32)
        return np.where(columns.any(1), codes, MISSING)[:, None]

    def decode(self, codes: Sequence[float]) -> Value:
        return [float(f"{value / self.feature.scale:.4g}") for value in codes]

    def example(self, choice: int) -> Value:
        return self.decode(np.eye(1, self.feature.width, choice % self.feature.width)[0].tolist())

    def summary(self, distinct: int) -> list[str]:
        return [f"{self.feature.width} numbers"]

    def settings(self) -> dict[str, str]:
        return {"separator": self.feature.separator}

    def describe_row(self, row: Sequence[Any]) -> str:
        return f"({len(row)} numbers)" if any(row) else self.describe(MISSING)


def _plain_rows(values: Sequence[Any], width: int) -> Array | None:
    """All at once, if every value is a list of so many finite numbers."""
    if not all(type(value) is list and len(value) == width for value in values):
        return None
    with suppress(struct.error):
        # Several times faster than numpy at reading Python's floats.
        rows = np.frombuffer(b"".join(starmap(struct.Struct(f"{width}d").pack, values)))
        if np.isfinite(rows).all():
            return rows.reshape(-1, width)
    return None


def _floats(parts: Sequence[object]) -> Array:
    with suppress(ValueError, TypeError, OverflowError):
        return np.fromiter(parts, np.float64, len(parts))
    return np.array(list(map(number, parts)))
