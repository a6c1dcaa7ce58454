"""The stored format: files of JSON lines, each of which stands alone."""

from typing import Literal

import msgspec
from msgspec import Raw

FORMAT = 2
"""Format 2 added the fields that have defaults. In format 1, feedback is about the first head."""

SHOWN_EVENT = "shown"

Stream = Literal["impressions", "feedback"]


class Source(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The version that answered, and the columns that are logged for it."""

    version: int
    user_id: str | None
    item_id: str | None
    features: tuple[str, ...]
    """Its features other than the ids, those that the server was told to collect, its signals."""
    heads: tuple[str, ...] = ()
    amounts: tuple[str, ...] = ()
    copy_of: int | None = None
    """As in the version's manifest."""
    trained_elsewhere: bool = False
    """It was imported, or trained by a loop of the user's, so no warm start can continue it."""

    @property
    def original(self) -> int:
        return self.copy_of or self.version


class Answer(msgspec.Struct, gc=False, omit_defaults=True):
    """One answered request. The lists run over the returned items, best first.

    Values are kept as JSON objects in four layers, so that what the items share is written once.
    A value comes from the first of `candidates`, `context`, `items` and `user` that has its name.
    """

    format: int
    time: float
    request_id: str
    source: Raw
    ids: list[str | int]
    scores: list[float | None]
    user: Raw
    items: list[Raw]
    context: Raw
    candidates: list[Raw]
    """Empty if the candidates were ids alone; `items` is if nothing is stored for any."""
    policy: int | None = None
    predictions: dict[str, list[float | None]] = {}
    """By head, the first head first. Empty if there was one head and no formula, for `scores`
    then has its predictions."""
    as_of: float | None = None
    """When the dates' ages were taken: the time that the request gave, or else its arrival."""


class Reaction(msgspec.Struct, gc=False, omit_defaults=True):
    """One piece of feedback, at the time when the server received it."""

    format: int
    time: float
    request_id: str
    id: str | int
    label: int
    """1 for a positive, or for an amount above 0."""
    event: str | None = None
    """SHOWN_EVENT or a head. None is the first head."""
    value: float | None = None
    position: int | None = None
    user: str | int | None = None
    happened: float | None = None
    """The time that the client gave."""
