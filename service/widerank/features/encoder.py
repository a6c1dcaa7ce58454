"""The one encoder: raw values become a model's inputs here, for training, scoring and serving."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from msgspec import UNSET

from widerank.features.contract import (
    Array,
    Encoding,
    Rows,
    Tensors,
    blank,
    input_name,
    inputs_for,
)
from widerank.features.kinds import CODECS
from widerank.features.kinds.codec import Codec
from widerank.features.spec import Feature, Side, Spec
from widerank.features.values import BadValueError, id_token, number
from widerank.features.vocabulary import Vocabulary

_NO_VOCABULARY = Vocabulary.of([])


@dataclass(frozen=True, slots=True)
class Field:
    """A feature, its codec, and where its values go."""

    feature: Feature
    codec: Codec
    input: str
    columns: slice

    def of(self, rows: Rows | Mapping[str, Array]) -> Array:
        """A view of this feature's columns: [rows, width]."""
        return rows[self.input][:, self.columns]

    def write_value(self, tensors: Mapping[str, Array], value: object) -> None:
        """Give every row the same value."""
        code = self.codec.known.get(value) if type(value) is str else None
        try:
            code = code or self.codec.one(value)
        except BadValueError as error:
            raise BadValueError(f"{self.feature.name}: {error}") from None
        rows = tensors[self.input]
        if len(rows) == 1 and type(code) is int:  # Several times faster than through a slice.
            rows[0, self.columns.start] = code
        else:
            rows[:, self.columns] = code

    def write_column(self, rows: Array, values: Sequence[object]) -> None:
        """Give each row of this field's input its value. Where that is UNSET, the row stays."""
        # Every codec refuses UNSET, so a column with no gaps is never searched for one.
        with suppress(BadValueError):
            rows[:, self.columns] = self.codec.many(values)
            return
        given = [row for row, value in enumerate(values) if value is not UNSET]
        try:
            rows[given, self.columns] = self.codec.many([values[row] for row in given])
        except BadValueError as error:
            raise BadValueError(f"{self.feature.name}: {error}") from None

    def write_ids(self, rows: Array, places: Array, ids: Sequence[object]) -> None:
        """For a feature in `Encoder.numeric_ids`. An id that is no number counts as missing."""
        rows[places, self.columns] = self.codec.many(
            [_as_number(ids[at]) for at in places.tolist()]
        )

    def write_encoded(self, tensors: Tensors, columns: Array) -> None:
        """Write columns that need no codec. If the input has one shared row and `columns` has
        several, the input is first replaced by one with as many."""
        if len(tensors[self.input]) < len(columns):
            tensors[self.input] = tensors[self.input].repeat(len(columns), 0)
        self.of(tensors)[:] = columns

    def readable(self, value: object) -> object:
        """The value, or None if it is not of this feature's kind.

        That happens to a live value which was stored for another version.
        """
        try:
            if value is not UNSET:
                self.codec.one(value)
        except BadValueError:
            return None
        return value


def _as_number(key: object) -> float | None:
    try:
        return number(id_token(key))
    except BadValueError:
        return None


class Encoder:
    def __init__(self, spec: Spec, vocabularies: Mapping[str, Vocabulary]) -> None:
        """`vocabularies` has an entry, by name, for each feature whose kind has one."""
        self.spec = spec
        self.vocabularies = vocabularies
        widths: dict[tuple[Side, Encoding], int] = {}

        def codec_of(feature: Feature) -> Codec:
            vocabulary = vocabularies.get(feature.of or feature.name, _NO_VOCABULARY)
            is_id = feature.name in (spec.user_id, spec.item_id)
            return CODECS[feature.kind](feature, vocabulary, is_id)

        def placed(codecs: Iterable[Codec]) -> dict[str, Field]:
            fields = {}
            for codec in codecs:
                feature, key = codec.feature, (codec.feature.side, codec.encoding)
                start = widths.get(key, 0)
                widths[key] = stop = start + feature.width
                fields[feature.name] = Field(feature, codec, input_name(*key), slice(start, stop))
            return fields

        self.fields = placed(codec_of(feature) for side in Side for feature in spec.on(side))
        """The log's features by name, in the order of the sides and then of their columns."""
        self.numeric_ids = {
            field.feature.side: field
            for name, field in self.fields.items()
            if name in (spec.user_id, spec.item_id) and not field.codec.has_vocabulary
        }
        """The ids that an imported model reads as plain numbers, even if no table has them."""
        timed = (field.codec.timed() for field in self.fields.values())
        self._age_codecs = {codec.feature.name: codec for codec in timed if codec}
        self.ages = placed(self._age_codecs.values())
        """By the name of each date, its age at the time of the request."""
        self.derived = placed(map(codec_of, spec.derived))
        """The features that widerank computes. In an input, they come after the log's."""
        undated = {name: field for name, field in self.fields.items() if name not in self.ages}
        self.all_fields = undated | self.ages | self.derived
        """What a model reads: an age stands for its date."""
        self.inputs = inputs_for(widths)
        self.sides = {tensor.name: tensor.side for tensor in self.inputs}
        """By the name of each input."""
        self.width = sum(widths.values())
        """The columns of all inputs together."""
        self._inputs_on = {side: [i for i in self.inputs if i.side is side] for side in Side}

    @classmethod
    def open(cls, spec: Spec, folder: Path) -> Self:
        vocabularies = {
            feature.name: Vocabulary.open(folder / str(index))
            for index, feature in enumerate(spec.features)
            if CODECS[feature.kind].has_vocabulary
        }
        return cls(spec, vocabularies)

    def save(self, folder: Path) -> None:
        # Folders are numbered, since a column's name need not be a safe file name.
        for index, feature in enumerate(self.spec.features):
            if feature.name in self.vocabularies:
                self.vocabularies[feature.name].save(folder / str(index))

    def blank(self, side: Side, rows: int) -> Tensors:
        """A side's inputs, with every feature missing."""
        return blank(self._inputs_on[side], rows)

    def write_ages(self, tensors: Tensors, now: Array | float | None) -> None:
        """`now` is in Unix seconds, for all rows or for each. None or NaN means the present."""
        for name, age in self.ages.items():
            times = time.time() if now is None else np.where(np.isnan(now), time.time(), now)
            values = self._age_codecs[name].at(self.fields[name].of(tensors), times)
            age.write_encoded(tensors, values)

    def rows(self, tensors: Mapping[str, Array]) -> Rows:
        """From a tensor for each input, in any order."""
        return Rows({name: tensors[name] for name in self.sides}, self.sides)

    @property
    def varying_side(self) -> Side:
        """The side on which a request's candidates differ: the item's, if it has features."""
        return [side for side in Side if self.spec.on(side)][-1]
