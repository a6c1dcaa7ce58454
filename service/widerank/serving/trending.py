"""The items with the most recent positives, read from a version's signals."""

import asyncio
import mmap
import time
from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from widerank import sharing
from widerank.features.contract import Array
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.values import id_token
from widerank.features.vocabulary import token_hash
from widerank.journal.records import SHOWN_EVENT
from widerank.pacing import yield_to_requests
from widerank.ranking.engine import Engine
from widerank.serving.feedback import Feedback
from widerank.signals.counters import COUNTS
from widerank.signals.definition import counter_salt

MOST_LISTED = 8

_LEAST_POSITIVES = 0.5  # What is left of one positive after one half-life.
_ROWS_AT_ONCE = 16_384
_IDS_AT_ONCE = 256
_SLOTS = 16_384
_SLOT = np.dtype([("key", "<u8"), ("id", "S248")])


class Trend(msgspec.Struct):
    id: str
    positives: float
    shown: float | None
    """None if the version's log had only positives."""


class Trends(msgspec.Struct):
    head: str
    half_life: float
    """In seconds. The counts halve in this time."""
    items: list[Trend]


class Trending:
    """Signals keep only a hash of each item's id, and the version's table names only the items
    that it was trained with. So the ids in recent feedback are kept too, for all workers."""

    def __init__(self, model: str) -> None:
        self._model = model

    @cached_property
    def _recent(self) -> Array:
        """An id goes to the slot that its hash picks, and replaces whichever was there."""
        size = _SLOTS * _SLOT.itemsize
        return np.frombuffer(
            sharing.block(f"trending-{self._model}", size, mmap.ACCESS_WRITE), _SLOT
        )

    async def remember(self, sent: Sequence[Feedback]) -> None:
        ids = list({feedback.id for feedback in sent if feedback.event != SHOWN_EVENT})
        for start in range(0, len(ids), _IDS_AT_ONCE):
            if start:
                await asyncio.sleep(0)
            for token in filter(None, map(id_token, ids[start : start + _IDS_AT_ONCE])):
                key = token_hash(token)
                self._recent[key % _SLOTS] = key, token.encode()

    def trends(self, engine: Engine) -> Trends | None:
        """None if the version does not count by item. For a background thread."""
        signals, counter = engine.assembler.signals, (engine.version.manifest.spec.item_id or "",)
        if not signals or counter not in signals.state.definition.counters:
            return None
        definition, counters = signals.state.definition, signals.state.counters
        table, known = counters.table, engine.version.tables[Side.ITEM].ids
        now = np.array([time.time() - definition.origin], np.float32)
        shortest = int(np.argmin(definition.half_lives))
        salt, found = counter_salt(counter), []
        for start in range(0, table.used, _ROWS_AT_ONCE):
            yield_to_requests()
            rows = table.rows[start : start + _ROWS_AT_ONCE]
            # A count only falls with time, so most rows need not be brought up to date.
            stored = rows[:, COUNTS][:, len(definition.half_lives) + shortest]
            places = np.flatnonzero(stored >= _LEAST_POSITIVES)
            shown, positives = counters.counts_at(rows[places].T, now)[:2, shortest]
            # The table holds every counter's keys. Only this one's give an id's hash.
            keys = table.keys[start + places] - salt
            codes = known.codes_of_hashes(keys)
            is_item = (codes >= FIRST_KNOWN) | (self._recent["key"][keys % _SLOTS] == keys)
            listed = np.flatnonzero(is_item & (positives >= _LEAST_POSITIVES))
            for at in listed[np.argsort(-positives[listed])[:MOST_LISTED]].tolist():
                code = codes.item(at) - FIRST_KNOWN
                name = known.tokens[code] if code >= 0 else self._recent_id(keys.item(at))
                impressions = shown.item(at) if definition.counts_shown else None
                found.append(Trend(name, positives.item(at), impressions))
        found.sort(key=lambda trend: (-trend.positives, trend.id))
        head = engine.version.manifest.contract.heads[0]
        return Trends(head, definition.half_lives[shortest], found[:MOST_LISTED])

    def _recent_id(self, key: int) -> str:
        text: str = self._recent["id"][key % _SLOTS].decode(errors="ignore")
        # The slot was too short for the id, or another worker is writing to it.
        return text if token_hash(text) == key else f"{text}…"
