"""The feedback log as arrays, and each entry's search for the impression that it is about."""

from collections import defaultdict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.journal.records import SHOWN_EVENT, Reaction
from widerank_export.feedback.block import AnswerBlock, Keys, join_keys, json_of
from widerank_export.feedback.logs import LogReader

CLOCK_SKEW = 5.0
"""Seconds by which one replica's feedback may seem to precede another's impression."""

_ENTRY = np.dtype([("key", "u8"), ("received", "f8"), ("happened", "f8"), ("value", "f8")])


class Event:
    """Feedback of one name. It has an entry for each request and item, sorted by key: the
    earliest of those with the highest value."""

    def __init__(self, entries: Array) -> None:
        order = np.lexsort((entries["happened"], -entries["value"], entries["key"]))
        self.keys, firsts = np.unique(entries["key"][order], return_index=True)
        self._entries = entries[order[firsts]]
        self.values: Array = self._entries["value"]
        self.repeats = len(entries) - len(self.keys)
        self.rows = np.full(len(self.keys), -1)
        self._distances = np.full(len(self.keys), np.inf)

    def find(self, keys: Keys) -> tuple[Array, Array]:
        """The places of the keys that have an entry, and of their entries."""
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        found = np.flatnonzero(self.keys[places] == keys)
        return found, places[found]

    def match(self, block: AnswerBlock, first_row: int, window: float) -> None:
        """The latest impression before the feedback wins, at its best position; failing that,
        the first one just after it. Beyond `window + CLOCK_SKEW`, a distance means late."""
        rows, places = self.find(block.keys)
        entries, times = self._entries[places], block.times[rows]
        # A client's clock may be far behind. So feedback counts as earlier than an impression only
        # if the server also received it earlier.
        delays = np.maximum(entries["happened"], np.minimum(entries["received"], times)) - times
        distances = np.select(
            [delays > window, delays >= 0, delays >= -CLOCK_SKEW],
            [delays + CLOCK_SKEW, delays, window - delays],
            np.inf,
        )
        order = distances.argsort(kind="stable")
        places, nearest = np.unique(places[order], return_index=True)
        better = distances[order[nearest]] < self._distances[places]
        places, chosen = places[better], order[nearest[better]]
        self._distances[places], self.rows[places] = distances[chosen], first_row + rows[chosen]

    def timely(self, window: float) -> NDArray[np.bool_]:
        return self._distances <= window + CLOCK_SKEW


class Reactions:
    def __init__(self, reader: LogReader[Reaction]) -> None:
        parts: dict[str | None, list[Array]] = defaultdict(list)
        requests = [np.empty(0, np.uint64)]
        for block in reader.blocks():
            by_name = defaultdict(list)
            for reaction in block:
                by_name[reaction.event].append(reaction)
            for name, reactions in by_name.items():
                request_ids = pl.Series([reaction.request_id for reaction in reactions])
                parts[name].append(_entries(request_ids, reactions))
                if name == SHOWN_EVENT:
                    requests.append(np.unique(request_ids.hash().to_numpy()))
        entries = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        self._times = np.concatenate([[], *(array["received"] for array in entries.values())])
        self.events = {name: Event(array) for name, array in entries.items()}
        """By name. The value of a SHOWN_EVENT is its position, or -1."""
        self._requests_with_shown = np.unique(np.concatenate(requests))

    def latest(self, limit: float) -> float | None:
        """The time of the last feedback that is not dated after `limit`."""
        times = self._times[self._times <= limit]
        return float(times.max()) if len(times) else None

    def shown(self, block: AnswerBlock) -> tuple[NDArray[np.bool_], Array]:
        """Which rows a user saw, and each row's position.

        A request without `shown` events was shown whole, as it was ranked.
        """
        event, known = self.events.get(SHOWN_EVENT), self._requests_with_shown
        if event is None:
            return np.ones(len(block), np.bool_), block.positions
        requests = block.request_ids.hash().to_numpy()
        seen = known.take(known.searchsorted(requests), mode="clip") != requests
        rows, places = event.find(block.keys)
        seen[rows] = True
        positions, given = block.positions.copy(), event.values[places]
        positions[rows[given >= 0]] = given[given >= 0]
        return seen, positions


def _entries(request_ids: pl.Series, reactions: list[Reaction]) -> Array:
    entries = np.empty(len(reactions), _ENTRY)
    entries["key"] = join_keys(request_ids, json_of([reaction.id for reaction in reactions]))
    entries["received"] = [reaction.time for reaction in reactions]
    entries["happened"] = [reaction.happened or reaction.time for reaction in reactions]
    if reactions[0].event == SHOWN_EVENT:
        entries["value"] = [-1 if r.position is None else r.position for r in reactions]
    else:
        entries["value"] = [r.label if r.value is None else r.value for r in reactions]
    return entries
