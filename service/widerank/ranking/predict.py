"""Runs a model on a request's assembled rows."""

import math
from collections.abc import Generator

import numpy as np

from widerank.features.contract import Logits, Tensors, take
from widerank.features.crosses import cross_logits
from widerank.features.spec import Codes, Side
from widerank.ranking.assembler import Assembled
from widerank.ranking.order import Places
from widerank.repository.version import Version
from widerank.runtime.item_rows import ItemRows

# Candidates in one step of the crosses or the first pass, by whether they share a request side.
_STEP = {True: 4096, False: 128}


def steps_over(assembled: Assembled, first: int = 0) -> list[slice]:
    """The candidates from `first` on, in pieces that each take a short time."""
    step = _STEP[assembled.one_request]
    return [slice(start, start + step) for start in range(first, len(assembled.slots), step)]


def crosses_in_steps(version: Version, assembled: Assembled) -> Generator[None, None, Logits]:
    """What the crosses add to each candidate's logits. Yields between the pieces."""
    pieces = steps_over(assembled)
    if len(pieces) == 1:
        return cross_logits(version.crosses, assembled.rows)
    logits = np.empty((len(assembled.slots), len(version.manifest.contract.heads)))
    for piece in pieces:
        logits[piece] = cross_logits(version.crosses, assembled.rows.take(piece))
        yield
    return logits


class Predictor:
    """The full model or the first pass, for one request. Several threads may use it at once."""

    def __init__(self, item_rows: ItemRows, assembled: Assembled, crosses: Logits) -> None:
        self._item_rows = item_rows
        self._assembled = assembled
        self._crosses = crosses
        self._items = assembled.rows.on(Side.ITEM)
        self._pairs = assembled.rows.on(Side.PAIR)
        self._request: Tensors | None = None
        if assembled.one_request:
            self._request = item_rows.graphs.request_side(assembled.rows)

    def logits(self, places: slice | Places, most: int) -> Logits:
        """Some candidates' logits, from runs of up to `most` rows."""
        slots = self._assembled.slots[places]
        if len(slots) <= most:
            return self._run(places, slots)
        step = math.ceil(len(slots) / math.ceil(len(slots) / most))
        runs = []
        for start in range(0, len(slots), step):
            stop = min(start + step, len(slots))
            runs.append(self._run(_part(places, start, stop), slots[start:stop]))
        return np.concatenate(runs)

    def _run(self, places: slice | Places, slots: Codes) -> Logits:
        assembled, request = self._assembled, self._request
        if request is None:
            request = self._item_rows.graphs.request_side(assembled.rows.take(places))
        if self._pairs:
            request = request | take(self._pairs, places)
        items = take(self._items, places)
        network = self._item_rows.logits(request, slots, items, assembled.as_tabled)
        return self._crosses[places] + network


def _part(places: slice | Places, start: int, stop: int) -> slice | Places:
    if isinstance(places, slice):
        first = places.start or 0
        return slice(first + start, first + stop)
    return places[start:stop]
