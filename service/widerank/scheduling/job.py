"""One request on its way through the engine. The scheduler decides how far it gets."""

import math
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Logits, Tensors, take
from widerank.features.crosses import cross_logits
from widerank.features.spec import Side
from widerank.ranking.answer import Item, Ranking
from widerank.ranking.assembler import Assembled
from widerank.ranking.engine import Engine
from widerank.ranking.model import probabilities
from widerank.ranking.query import Query
from widerank.runtime.item_rows import ItemRows

Places = NDArray[np.intp]

# Candidates in one step of the crosses or the first pass: with a request side in common, or not.
_STEP = {True: 4096, False: 128}


class Job:
    """Steps: `encode`; `score` on claimed places, with at most one `shortlist` among them;
    `answer`. Several threads may `score` at once. `encode` and `shortlist` stop after the
    `seconds` given, and must then be called again. Times are on `time.perf_counter`'s clock.
    """

    batch: Assembled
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
        self._turns: Places | None = None  # The order of scoring, if it is not the order sent.
        self._shared: Tensors | None = None
        self._steps: Iterator[object] | None = None  # What is left of encoding or the first pass.

    @property
    def midway(self) -> bool:
        """Whether `encode` or `shortlist` has begun and not ended."""
        return self._steps is not None

    def encode(self, seconds: float = math.inf) -> None:
        self.encode_seconds += self._advance(self._encoding, seconds)
        if not self.midway:
            self.encoded = True
            self.costs.encode.learn(self.size, self.encode_seconds)

    def shortlist(self, seconds: float = math.inf) -> None:
        """Order the candidates that are not yet claimed by the first pass."""
        self.first_pass_seconds += self._advance(self._shortlisting, seconds)
        if not self.midway:
            self.shortlisted = True
            self.costs.first_pass.learn(self.size - self.claimed, self.first_pass_seconds)

    def claim(self, count: int) -> slice | Places:
        """The next candidates in line, for one call of `score`."""
        turn = slice(self.claimed, min(self.size, self.claimed + count))
        self.claimed = turn.stop
        return turn if self._turns is None else self._turns[turn]

    def score(self, places: slice | Places) -> None:
        start = perf_counter()
        full = self.engine.full
        self._shared = self._shared or self._request_side(full)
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
        if self._turns is None:
            order = best_first(self.logits)
        else:
            order = self._turns
            scored = np.sort(order[: self.claimed])  # So that ties keep the order sent.
            order[: self.claimed] = scored[best_first(self.logits[scored])]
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

    def finish(self) -> None:
        """Answer, if it is still wanted, and tell whoever waits."""
        self._steps = None  # They refer to the job, which would then wait for a collection.
        try:
            if not self.error and not self.abandoned:
                self.answer()
        except Exception as error:
            self.error = error
        if self.on_done:
            self.on_done(self)
            self.on_done = None

    def raise_error(self) -> None:
        try:
            if self.error:
                raise self.error
        finally:
            self.error = None  # Its traceback refers to the job too.

    def _advance(self, steps: Callable[[], Iterator[object]], seconds: float) -> float:
        start = perf_counter()
        self._steps = self._steps or steps()
        if all(perf_counter() - start < seconds for _ in self._steps):
            self._steps = None
        return perf_counter() - start

    def _encoding(self) -> Iterator[None]:
        self.batch = yield from self.engine.assembler.steps(self.query)
        rows, crosses = self.batch.rows, self.engine.version.crosses
        self._one_request_side = max(map(len, rows.without(Side.ITEM).values())) == 1
        self.logits = np.full(self.size, np.nan)
        self._crosses = np.empty(self.size)
        for piece in self._pieces(0):
            if piece.start:
                yield
            self._crosses[piece] = cross_logits(crosses, rows.take(piece))[:, 0]

    def _shortlisting(self) -> Iterator[None]:
        first_pass, rough = self.engine.first_pass, np.empty(self.size)
        if first_pass is None:
            self._turns = np.arange(self.size)
            return
        shared = self._request_side(first_pass)
        for piece in self._pieces(self.claimed):
            if piece.start > self.claimed:
                yield
            rough[piece] = self._logits(first_pass, shared, piece, self.size)
        self._turns = np.arange(self.size)
        self._turns[self.claimed :] = self.claimed + best_first(rough[self.claimed :])

    def _pieces(self, first: int) -> list[slice]:
        step = _STEP[self._one_request_side]
        return [slice(start, start + step) for start in range(first, self.size, step)]

    def _request_side(self, items: ItemRows) -> Tensors | None:
        """None if the candidates do not share it."""
        return items.graphs.request_side(self.batch.rows) if self._one_request_side else None

    def _logits(
        self, items: ItemRows, shared: Tensors | None, places: slice | Places, most: int
    ) -> Logits:
        rows, slots = self.batch.rows, self.batch.slots[places]
        if shared is None:
            rows = rows.take(places)
        inputs = take(self.batch.rows.on(Side.ITEM), places)
        logits = self._crosses[places].copy()
        step = math.ceil(len(slots) / math.ceil(len(slots) / most))
        for start in range(0, len(slots), step):
            chunk = slice(start, start + step)
            request = items.graphs.request_side(rows.take(chunk)) if shared is None else shared
            logits[chunk] += items.logits(
                request, slots[chunk], take(inputs, chunk), self.batch.as_tabled
            )[:, 0]
        return logits


def best_first(logits: Logits) -> Places:
    """Ties keep their order, and NaN comes last."""
    negated = -logits
    order = negated.argsort()
    ordered = negated[order]
    # The stable sort is several times slower, and needed only if there are ties.
    return negated.argsort(kind="stable") if (ordered[1:] == ordered[:-1]).any() else order
