"""One request on its way through the engine. The scheduler decides how far it gets."""

import math
from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from widerank.features.crosses import cross_logits
from widerank.ranking.answer import Item, Ranking
from widerank.ranking.assembler import Batch
from widerank.ranking.engine import Engine
from widerank.ranking.item_rows import ItemRows
from widerank.ranking.model import Logits, probabilities
from widerank.ranking.query import Query
from widerank.ranking.sessions import Tensors

Places = NDArray[np.intp]


class Job:
    """Steps: `encode`; `score` on claimed places, with at most one `shortlist` among them;
    `answer`. Several threads may `score` at once. Times are on `time.perf_counter`'s clock.
    """

    batch: Batch
    logits: Logits
    """By candidate, in the order sent; NaN where the full model did not run."""
    order: Places
    """The candidates that are in the answer, best first."""
    ranking: Ranking

    def __init__(
        self,
        engine: Engine,
        query: Query,
        request_id: str = "",
        arrival: float | None = None,
        budget: float = math.inf,
    ) -> None:
        self.engine = engine
        self.query = query
        self.request_id = request_id
        self.arrival = perf_counter() if arrival is None else arrival
        self.budget = budget
        self.deadline = self.arrival + budget
        self.size = len(query.ids)
        self.costs = engine.costs[bool(query.columns)]
        self.abandoned = False
        """Set by whoever no longer wants the answer."""
        self.error: Exception | None = None
        self.on_done: Callable[[Job], object] | None = None
        self.behind_others = False
        self.bulky = False
        """Set if its values may take far longer to encode than their number suggests."""
        self.encoded = False
        self.shortlisted = False
        self.claimed = 0
        self.running = 0
        """How many threads are scoring it."""
        self.open = True
        """Whether more of it may yet be claimed."""
        self.encode_seconds = 0.0
        self.first_pass_seconds = 0.0
        self.model_seconds = 0.0
        self.answer_seconds = 0.0
        self.started = self.arrival
        self._turns: Places | None = None  # The order of scoring, if it is not the order sent.
        self._shared: Tensors | None = None

    def encode(self) -> None:
        self.started = perf_counter()
        self.batch = self.engine.assembler.batch(self.query)
        self.logits = np.full(self.size, np.nan)
        self._crosses = cross_logits(self.engine.version.crosses, self.batch.rows)
        self._shared = self._request_side(self.engine.full)
        self.encode_seconds = perf_counter() - self.started
        self.costs.encode.learn(self.size, self.encode_seconds)
        self.encoded = True

    def shortlist(self) -> None:
        """Order the candidates that are not yet claimed by the first pass."""
        start = perf_counter()
        first_pass = self.engine.first_pass
        rest = slice(self.claimed, self.size)
        rough = self._logits(first_pass, self._request_side(first_pass), rest, 2048)
        self._turns = np.arange(self.size)
        self._turns[rest] = self.claimed + best_first(rough)
        self.shortlisted = True
        self.first_pass_seconds = perf_counter() - start
        self.costs.first_pass.learn(len(rough), self.first_pass_seconds)

    def claim(self, count: int) -> slice | Places:
        """The next candidates in line, for one call of `score`."""
        turn = slice(self.claimed, min(self.size, self.claimed + count))
        self.claimed = turn.stop
        return turn if self._turns is None else self._turns[turn]

    def score(self, places: slice | Places) -> None:
        start = perf_counter()
        full = self.engine.full
        logits = self._logits(full, self._shared, places, full.graphs.chunk)
        if not np.isfinite(logits).all():
            raise FloatingPointError(
                f"version {self.engine.number} gave a score that is not finite"
            )
        self.logits[places] = logits
        seconds = perf_counter() - start
        self.model_seconds += seconds
        self.costs.model.learn(len(logits), seconds)

    def answer(self) -> None:
        start = perf_counter()
        # NaN sorts last, and ties keep the order sent.
        order = best_first(self.logits)
        if self._turns is not None:
            order[self.claimed :] = self._turns[self.claimed :]
        self.order = order = order[: self.query.top_k]
        scores = probabilities(self.logits[order[: self.claimed]]).tolist()
        scores += [None] * (len(order) - len(scores))
        items = list(map(Item, map(self.query.ids.__getitem__, order.tolist()), scores))
        now = perf_counter()
        self.ranking = Ranking(
            self.request_id,
            self.engine.number,
            items,
            self.claimed,
            ["budget"] if self.claimed < self.size else [],
            self.batch.unknown_ids,
            round((now - self.arrival) * 1000, 3),
        )
        self.answer_seconds = now - start
        self.costs.answer.learn(self.size, self.answer_seconds)

    def _request_side(self, items: ItemRows) -> Tensors | None:
        """None if the candidates do not share it."""
        rows = self.batch.rows
        shared = len(rows.user) == len(rows.impression) == 1
        return items.graphs.request_side(rows) if shared else None

    def _logits(
        self, items: ItemRows, shared: Tensors | None, places: slice | Places, most: int
    ) -> Logits:
        rows, slots = self.batch.rows, self.batch.slots[places]
        if shared is None:
            rows = rows.take(places)
        codes = self.batch.rows.item[places]
        logits = self._crosses[places].copy()
        step = math.ceil(len(slots) / math.ceil(len(slots) / most))
        for start in range(0, len(slots), step):
            chunk = slice(start, start + step)
            request = items.graphs.request_side(rows.take(chunk)) if shared is None else shared
            logits[chunk] += items.logits(request, slots[chunk], codes[chunk], self.batch.as_tabled)
        return logits


def best_first(logits: Logits) -> Places:
    """Ties keep their order, and NaN comes last."""
    negated = -logits
    order = negated.argsort()
    ordered = negated[order]
    # The stable sort is several times slower, and needed only if there are ties.
    return negated.argsort(kind="stable") if (ordered[1:] == ordered[:-1]).any() else order
