"""Live feedback as workers share it: batches of events that mean the same to every version."""

from collections.abc import Sequence
from typing import Protocol

import msgspec
import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import fold

FORMAT = 1

MOST_BYTES = 320 << 20
MOST_SECONDS = 30 * 86_400
"""A log in Redis or in a folder drops its oldest batches beyond either limit. A worker that
starts later knows only what is left, so the time covers a monthly retrain."""

EVENT = np.dtype(
    [("user", "<u8"), ("item", "<u8"), ("time", "<f8"), ("occasion", "<u4"), ("kind", "u1")]
)
"""`user` and `item` are `id_keys`. Events that differ at most in `time` are repeats."""

SHOWN, IMPLIED_SHOWN, FIRST_HEAD = range(3)
"""Kinds of event. A positive `label` implies that its item was shown, without being evidence that
the client reports impressions. From FIRST_HEAD on, a kind is a positive of one of `Batch.heads`."""
NO_AMOUNT = 255
"""The kind of an amount of 0. No counter takes it, but it tells that the user saw the item."""

DEFAULT_LABEL = "label"


class Batch(msgspec.Struct, frozen=True, gc=False):
    format: int
    received: float
    """In Unix time."""
    heads: tuple[str, ...]
    """The first is the head that an event is about unless it names one."""
    events: bytes
    """An array of EVENT."""

    def array(self) -> Array:
        return np.frombuffer(self.events, EVENT)


Position = tuple[int, int]
"""Of a reader in a log. Positions rise."""

START: Position = (0, 0)


class EventLog(Protocol):
    """Every reader gets the same batches in the same order. For one thread at a time.

    Both methods raise `OSError` or a `WiderankError` while the log cannot be reached.
    """

    def append(self, batch: Batch) -> None: ...

    def read(self, after: Position) -> tuple[list[Batch], Position]:
        """Some of the next batches, and where to go on. At the log's end, that is `after`."""


def decoded(
    entries: Sequence[bytes], decoder: msgspec.json.Decoder[Batch] | msgspec.msgpack.Decoder[Batch]
) -> list[Batch]:
    """Without entries that are damaged, or that a later release wrote in a newer format."""
    batches = []
    for entry in entries:
        try:
            batch = decoder.decode(entry)
        except ValueError:
            continue
        if batch.format == FORMAT and batch.heads and len(batch.events) % EVENT.itemsize == 0:
            batches.append(batch)
    return batches


def same_first_head(one: str, other: str) -> bool:
    """`widerank dataset` names a lone head `label`, so that name stands for any first head."""
    names = {fold(name).removeprefix("widerank_") for name in (one, other)}
    return len(names) == 1 or DEFAULT_LABEL in names


def head_numbers(names: Sequence[str], heads: Sequence[str]) -> list[int]:
    """The place of each of a batch's heads among a version's, or -1."""
    places = {fold(head): place for place, head in enumerate(heads)}
    numbers = [places.get(fold(name), -1) for name in names]
    if numbers[0] < 0 and same_first_head(names[0], heads[0]):
        numbers[0] = 0
    return numbers
