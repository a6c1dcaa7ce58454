"""What each kind of feature must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from widerank.features.contract import CODES, DATES, FLOATS, Array, Encoding
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Codes, Feature
from widerank.features.values import Value
from widerank.features.vocabulary import Vocabulary

if TYPE_CHECKING:
    from widerank.features.kinds.date import AgeCodec

_RESERVED = {MISSING: "(missing)", UNKNOWN: "(unknown)"}
_RAW_VALUES = 20


class Codec(ABC):
    """Turns one feature's raw values into its columns of a model's input."""

    encoding: ClassVar[Encoding] = CODES
    has_vocabulary: ClassVar[bool] = False
    """Whether it has a vocabulary of its own, so that a value may be unknown."""
    is_list: ClassVar[bool] = False
    """Whether one raw value is a list."""
    is_long: ClassVar[bool] = False
    """Whether one raw value may take long to encode."""
    is_string: ClassVar[bool] = False
    """Whether a raw value is usually a string, or a list of them."""
    can_be_crossed: ClassVar[bool] = True
    match: ClassVar[Literal["terms", "floats"] | None] = None
    """What the model compares, to see how well two features of this kind match."""
    is_ordered: ClassVar[bool] = False
    """Whether neighbouring codes stand for neighbouring values."""
    relation: ClassVar[str] = "is"
    """The verb between the feature's name and a described code: `device is phone`."""

    size: int
    """The number of codes, MISSING and UNKNOWN included."""

    def __init__(self, feature: Feature, vocabulary: Vocabulary, is_id: bool) -> None:
        """`vocabulary` is empty for a kind that has none."""
        self.feature = feature
        self.vocabulary = vocabulary
        self.known: Mapping[str, int] = {}
        """What `one` gives for some strings. Looking here first saves a few calls."""

    @classmethod
    @abstractmethod
    def parse(cls, feature: Feature, value: object) -> object:
        """What a raw value means. Raises `BadValueError` if it is not of this kind."""

    @abstractmethod
    def one(self, value: object) -> Any:
        """One value's code, or a list with an entry for each of the feature's columns."""

    @abstractmethod
    def many(self, values: Sequence[object]) -> Array:
        """The same as `one` for each value: [values, width]."""

    @abstractmethod
    def decode(self, codes: Sequence[Any]) -> Value:
        """A raw value that `one` turns into these codes, of which there is at least one."""

    def raw(self, row: Sequence[Any]) -> Value:
        """A short raw value like the one that gave this row, less what was missing or unknown."""
        if self.encoding in (FLOATS, DATES):
            return self.decode(row) if any(row) else None
        known = [code for code in row if code >= FIRST_KNOWN]
        return self.decode(known[:_RAW_VALUES]) if known else None

    def as_codes(self, columns: Array) -> Codes:
        """Codes that stand for some rows' columns, when values are counted."""
        if self.encoding == FLOATS:
            return np.where(columns.any(1, keepdims=True), FIRST_KNOWN, MISSING)
        return columns

    def timed(self) -> "AgeCodec | None":
        """For a kind that the model sees differently as time passes, the codec of what it sees."""
        return None

    @abstractmethod
    def summary(self, distinct: int) -> list[str]:
        """Notes on what was kept of a training column with so many distinct values."""

    def _describe(self, code: int) -> str:
        return str(code)

    def describe(self, code: int) -> str:
        return _RESERVED.get(code) or self._describe(code)

    def describe_row(self, row: Sequence[Any]) -> str:
        """A feature's columns of one row, in words."""
        codes = [code for code in row if code != MISSING]
        return ", ".join(map(self.describe, codes or [MISSING]))

    def example(self, choice: int) -> Value:
        """A usual value. Neighbouring choices give different ones."""
        known = self.size - FIRST_KNOWN
        first = known // 2 if self.is_ordered else 0
        return self.decode([FIRST_KNOWN + (first + choice) % known]) if known else None

    def settings(self) -> dict[str, str]:
        """What a config must say, besides the kind, for the column to be read this way again."""
        return {}
