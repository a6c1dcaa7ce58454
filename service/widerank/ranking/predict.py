"""Runs a model on a request's assembled rows."""

import math
from collections.abc import Sequence

import numpy as np

from widerank.features.contract import Logits, Rows, Tensors
from widerank.features.crosses import Cross
from widerank.features.spec import Codes, Floats, Side
from widerank.ranking.assembler import Assembled
from widerank.ranking.order import Places
from widerank.ranking.outliers import Outliers
from widerank.runtime.item_rows import ItemRows

_ITEM, _PAIR = Side.ITEM, Side.PAIR


class Predictor:
    """The full model or the first pass, for one request. Several threads may use it at once."""

    __slots__ = ("_assembled", "_crosses", "_item_rows", "_outliers", "_request")

    def __init__(
        self,
        item_rows: ItemRows,
        crosses: Sequence[Cross],
        assembled: Assembled,
        outliers: Outliers | None = None,
    ) -> None:
        self._outliers = outliers
        self._item_rows = item_rows
        self._crosses = crosses
        self._assembled = assembled
        self._request: Tensors | None = None

    def logits(self, places: slice | Places, most: int) -> Logits:
        """Some candidates' logits, from runs of up to `most` rows."""
        rows, slots = self._assembled.rows, self._assembled.slots[places]
        size = len(slots)
        is_all_in_order = type(places) is slice and size == len(self._assembled.slots)
        if not is_all_in_order:
            rows = rows.take(places)
        logits = np.zeros((size, self._item_rows.graphs.heads))
        for cross in self._crosses:
            cross.add_to(logits, rows)
        if size <= most:
            logits += self._network(rows, slots)
        else:
            step = math.ceil(size / math.ceil(size / most))
            for start in range(0, size, step):
                run = slice(start, start + step)
                logits[run] += self._network(rows.take(run), slots[run])
        return logits

    def _network(self, rows: Rows, slots: Codes) -> Floats:
        item_rows, request = self._item_rows, self._request
        if request is None:
            request = item_rows.graphs.request_side(rows)
            if self._assembled.one_request:
                self._request = request
        if pairs := rows.on(_PAIR):
            request = request | pairs
        revision = self._assembled.revision
        logits = None if revision is None else item_rows.catalog_logits(request, slots, revision)
        if logits is None:
            logits = item_rows.logits(request, slots, rows.on(_ITEM))
        if self._outliers:
            return self._outliers.rescored(rows, logits, items_as_stored=revision == 0)
        return logits
