"""Runs a model on a request's assembled rows."""

import math
from collections.abc import Generator

import numpy as np

from widerank.features.contract import Logits, Tensors, take
from widerank.features.crosses import cross_logits
from widerank.features.spec import Side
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
        slots, logits = self._assembled.slots[places], self._crosses[places].copy()
        items, as_tabled = take(self._items, places), self._assembled.as_tabled
        pairs = take(self._pairs, places)
        rows = self._assembled.rows.take(places) if self._request is None else None
        step = math.ceil(len(slots) / math.ceil(len(slots) / most))
        for start in range(0, len(slots), step):
            chunk = slice(start, start + step)
            request = self._request or {}
            if rows is not None:
                request = self._item_rows.graphs.request_side(rows.take(chunk))
            if pairs:
                request = request | take(pairs, chunk)
            inputs = take(items, chunk)
            logits[chunk] += self._item_rows.logits(request, slots[chunk], inputs, as_tabled)
        return logits
