"""What a model's features are."""

from enum import StrEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]
Floats = NDArray[np.float32]

# Every feature is encoded as codes of its own. MISSING also pads a multi-valued feature.
MISSING = 0
UNKNOWN = 1
FIRST_KNOWN = 2

SIGNAL_PREFIX = "signal:"


class Kind(StrEnum):
    CATEGORY = "category"
    NUMBER = "number"
    MULTI = "multi"
    TEXT = "text"
    VECTOR = "vector"
    DATE = "date"
    SEQUENCE = "sequence"
    SIGNAL = "signal"
    # Only imported models have the rest.
    RAW_NUMBER = "raw number"
    RAW_INTEGER = "raw integer"
    RAW_VECTOR = "raw vector"
    PADDED_LIST = "padded list"


class Side(StrEnum):
    """What a feature's value changes with."""

    USER = "user"
    IMPRESSION = "impression"
    ITEM = "item"
    PAIR = "pair"
    """Computed for each candidate of each request. No column of a log is on this side."""


LOG_SIDES = (Side.USER, Side.IMPRESSION, Side.ITEM)


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    side: Side
    width: int = 1
    """Columns in an encoded row: for a multi-valued feature, the most values that it keeps."""
    separator: str = "|"
    """What parts a multi-valued feature's values when they come as one string."""
    edges: tuple[float, ...] = ()
    """A number's rising bucket edges; a value on an edge falls in the bucket above.

    For a date, they are ages in seconds.
    """
    of: str | None = None
    """For a sequence, the feature whose values it lists."""
    scale: float = 1.0
    """What a vector is multiplied by, to give a usual one a length of about 1."""
    unit: str | None = None
    """For a date that its log wrote as an age, the unit of that age."""
    month_first: bool = False
    """How a date such as 01/02/2025 is read in a file that does not show the order."""


class Head(msgspec.Struct, frozen=True, omit_defaults=True):
    """An outcome that a model predicts, under the name of its column in the log."""

    name: str
    positive: str | None = None
    """The rule that made a label 0 or 1, such as `>=4`, if it took one."""
    is_amount: bool = False
    """Whether it is a quantity from 0 up, such as a watch time, and not a label."""
    follows: str | None = None
    """The label without which it does not happen, as a purchase needs a click."""


class Spec(msgspec.Struct, frozen=True):
    features: tuple[Feature, ...]
    label: str
    """The first head's name."""
    user_id: str | None = None
    item_id: str | None = None
    left_out: dict[str, str] = {}
    """The log's other columns, each with the reason why it is no feature."""
    positive: str | None = None
    """The first head's rule."""
    weight: str | None = None
    time: str | None = None
    position: str | None = None
    """The columns that weighed the rows, ordered them, and said where each was shown."""
    group: str | None = None
    """The column that said which rows were one list."""
    time_format: str | None = None
    derived: tuple[Feature, ...] = ()
    """Features that widerank computes itself, which no request has to send."""
    extras: tuple[str, ...] = ()
    """The item table's columns that the model does not use, which rules and formulas may."""
    outcomes: tuple[Head, ...] = ()
    """Every head, unless there is only one label. Read `heads`."""
    negatives: int = 0
    """How many were sampled for each row of a log with only positives. Scores are then relative."""
    month_first: bool | None = None
    """Whether the log's times had the month before the day, if they could have had either."""

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.outcomes or (Head(self.label, self.positive),)

    def on(self, side: Side) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.side is side)

    def id_column(self, side: Side) -> str | None:
        return {Side.USER: self.user_id, Side.ITEM: self.item_id}.get(side)

    def names(self) -> frozenset[str]:
        """Every name that a request may carry."""
        ids = filter(None, (self.user_id, self.item_id))
        features = (feature.name for feature in self.features)
        return frozenset([*features, *ids, *self.left_out, *self.extras])


def fold(name: str) -> str:
    """A column name without what people vary: `User ID` and `user_id` fold alike."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())
