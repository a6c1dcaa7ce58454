"""A column, with what the tests for each kind need to know of it."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from widerank.features.spec import Feature, Kind, Side, fold
from widerank.features.values import MISSING_NUMBERS
from widerank_export.formats.cells import Cells, Doubles, Integers
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.config import FeatureConfig
from widerank_export.schema.groups import places_in_table
from widerank_export.schema.kinds import KindGuess
from widerank_export.schema.names import words_of
from widerank_export.schema.sample import Sample

ENOUGH_VALUES = 20
JUDGED_VALUES = 500


@dataclass(frozen=True)
class InspectedColumn:
    """A column, and what `guess_kind` made of it."""

    name: str
    side: Side
    guess: KindGuess
    given: FeatureConfig | None
    """None if the user did not ask for the column."""
    sample: Sample
    file: TableFile | None
    """The table that has the column, unless the log does."""

    @cached_property
    def cells(self) -> Cells:
        return self.file.columns[fold(self.name)] if self.file else self._logged[0]

    @cached_property
    def _logged(self) -> tuple[Cells, Integers]:
        return self.sample.column(self.name)

    @cached_property
    def texts(self) -> pl.Series:
        """A few of the distinct values."""
        texts = self.cells.texts.str.strip_chars()
        texts = texts.filter(~texts.str.to_lowercase().is_in([*MISSING_NUMBERS, "[]"])).sort()
        return texts.gather_every(len(texts) // JUDGED_VALUES + 1)

    @property
    def words(self) -> set[str]:
        return set(words_of(self.name))

    def feature(self, kind: Kind, **settings: object) -> Feature:
        separator = (self.given and self.given.separator) or self.guess.separator
        plain = Feature(self.name, kind, self.side, separator=separator)
        return msgspec.structs.replace(plain, **settings)

    def places(self) -> Integers:
        """For each sampled row of the log, its place in `cells.texts`, or -1."""
        if self.file is None:
            places = np.full(len(self._logged[1]), -1)
            places[self._logged[1] >= 0] = self.cells.index
            return places
        return places_in_table(self.sample.keys[self.side], self.file, self.name)

    def per_row(self, values: Doubles) -> Doubles:
        """From a value for each of `cells.texts`."""
        return np.append(values, np.nan)[self.places()]
