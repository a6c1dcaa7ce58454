"""The one encoder: raw values become codes here, for training, batch scoring and serving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import UNSET

from widerank.features.codecs import CategoryCodec, Codec, MultiCodec, NumberCodec
from widerank.features.spec import Codes, Feature, Kind, Rows, Side, Spec
from widerank.features.values import BadValueError, id_token, token
from widerank.features.vocabulary import Vocabulary


@dataclass(frozen=True, slots=True)
class Field:
    """A feature, its codec and its columns in its side's matrix."""

    feature: Feature
    codec: Codec
    columns: slice

    def of(self, rows: Rows) -> Codes:
        """This feature's codes: [rows, width]."""
        return rows.on(self.feature.side)[:, self.columns]

    def readable(self, value: object) -> object:
        """A stored value, or None if it is not of this feature's kind, as it may not be when
        it was stored for another version."""
        try:
            if value is not UNSET:
                self.codec.one(value)
        except BadValueError:
            return None
        return value


class Encoder:
    def __init__(self, spec: Spec, vocabularies: Mapping[str, Vocabulary]) -> None:
        """`vocabularies` has one entry, by name, for each feature that is not a number."""
        self.spec = spec
        self.vocabularies = vocabularies
        self.fields: dict[str, Field] = {}
        """By name, in the order of the sides and then of their columns."""
        self.widths = dict.fromkeys(Side, 0)
        for side in Side:
            for feature in spec.on(side):
                start = self.widths[side]
                self.widths[side] += feature.width
                columns = slice(start, self.widths[side])
                self.fields[feature.name] = Field(feature, self._codec(feature), columns)

    def _codec(self, feature: Feature) -> Codec:
        if feature.kind is Kind.NUMBER:
            return NumberCodec(feature)
        vocabulary = self.vocabularies[feature.name]
        if feature.kind is Kind.MULTI:
            return MultiCodec(vocabulary, feature)
        is_id = feature.name in (self.spec.user_id, self.spec.item_id)
        return CategoryCodec(vocabulary, id_token if is_id else token)

    @classmethod
    def open(cls, spec: Spec, folder: Path) -> Self:
        vocabularies = {
            feature.name: Vocabulary.open(folder / str(index))
            for index, feature in enumerate(spec.features)
            if feature.kind is not Kind.NUMBER
        }
        return cls(spec, vocabularies)

    def save(self, folder: Path) -> None:
        # Folders are numbered, since a column's name need not be a safe file name.
        for index, feature in enumerate(self.spec.features):
            if feature.kind is not Kind.NUMBER:
                self.vocabularies[feature.name].save(folder / str(index))

    def blank(self, side: Side, rows: int) -> Codes:
        """Rows in which every feature is missing."""
        return np.zeros((rows, self.widths[side]), np.int32)

    def write_value(self, codes: Codes, field: Field, value: object) -> None:
        """Give every row of a side's matrix the same value."""
        try:
            code = field.codec.one(value)
        except BadValueError as error:
            raise BadValueError(f"{field.feature.name}: {error}") from None
        if len(codes) == 1 and type(code) is int:  # Several times faster than through a slice.
            codes[0, field.columns.start] = code
        else:
            codes[:, field.columns] = code

    def write_column(self, codes: Codes, field: Field, values: Sequence[object]) -> None:
        """Give each row its own value; a row whose value is `msgspec.UNSET` stays as it is."""
        try:
            if UNSET in values:
                given = [row for row, value in enumerate(values) if value is not UNSET]
                codes[given, field.columns] = field.codec.many([values[row] for row in given])
            else:
                codes[:, field.columns] = field.codec.many(values)
        except BadValueError as error:
            raise BadValueError(f"{field.feature.name}: {error}") from None
