"""What each kind of feature must provide for a log's columns."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import msgspec
import polars as pl

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.printed import as_list
from widerank.features.spec import Feature
from widerank.features.values import Value
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.last_seen import LastSeen
from widerank_export.formats.cells import Cells, Doubles, Integers
from widerank_export.schema.config import DataConfig

_SAMPLED_VALUES = 5000


@dataclass(frozen=True)
class TrainingValues:
    """A feature's values in the training rows."""

    logged: Callable[[], Iterator[Cells]]
    """Those that the log has itself, a batch at a time."""
    tabled: list[Value]
    uses: Integers
    """The values in the user or item table, and how many rows take each."""
    is_id: bool
    history: LastSeen
    """The tokens of the version that a warm start continues."""
    timed: Callable[[int], Iterator[tuple[Cells | list[Value], Doubles]]]
    """Up to so many rows of each batch: their cells or their table values, and their times."""

    def sample(self) -> tuple[list[Value], int]:
        """Some of the values, and how many distinct ones the training rows have."""
        tabled: list[Value] = [value for value in self.tabled if value is not None]
        sample = tabled[:: len(tabled) // _SAMPLED_VALUES + 1]
        used = (value for value in compress(self.tabled, self.uses) if value is not None)
        in_table, in_log = {hash(msgspec.json.encode(value)) for value in used}, []
        for cells in self.logged():
            texts = cells.texts.filter(cells.texts != "")
            in_log.append(texts.hash())
            if len(sample) < _SAMPLED_VALUES:
                sample += texts.sort().gather_every(len(texts) // _SAMPLED_VALUES + 1).to_list()
        return sample, max(len(in_table), pl.concat(in_log).n_unique() if in_log else 0)


@dataclass(frozen=True)
class FittedFeature:
    feature: Feature
    vocabulary: Vocabulary | None
    distinct: int
    """Values in the training rows; for a number with very many, a lower bound."""


class Columns(ABC):
    @abstractmethod
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        """In a warm start, buckets must keep their edges and tokens their order."""

    @abstractmethod
    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        """Each distinct text as it would stand in a request, or None if it is missing."""

    @abstractmethod
    def convert(self, value: Value, feature: Feature) -> Value:
        """A table's value from when the feature had another kind. Raises `BadValueError`."""

    def carry(self, value: Value, feature: Feature) -> Value:
        """A table's value from an earlier version of the same kind. Raises `BadValueError`."""
        # Many lists hold the same tokens, and interning saves most of their memory.
        return [*map(sys.intern, map(str, value))] if type(value) is list else value

    def row_values(self, cells: Cells, feature: Feature, times: Doubles) -> Sequence[Value]:
        """What a table keeps of each of a log's rows, which are of these times."""
        return list(map(self.values(cells, feature).__getitem__, cells.index.tolist()))

    def count_tokens(self, cells: Cells, feature: Feature) -> Counter[str]:
        """How many rows have each token. A kind with no vocabulary has none."""
        return Counter()

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        """A row for each distinct text. A kind overrides this only to be faster."""
        return codec.many(self.values(cells, codec.feature))

    def encode_values(self, values: list[Value], codec: Codec) -> Array:
        """A row for each of a table's values. A kind overrides this only to be faster."""
        return codec.many(values)


def as_written(cells: Cells) -> list[Value]:
    """Each distinct text as it is, or as a list if it is a printed one; None if it is blank."""
    return [as_list(text) if text.strip() else None for text in cells.texts.to_list()]


class AsWritten(Columns):
    """For a kind that has nothing to fit, and whose codec reads a cell's text."""

    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        return FittedFeature(feature, None, 0)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return as_written(cells)

    def convert(self, value: Value, feature: Feature) -> Value:
        return value
