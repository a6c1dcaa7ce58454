"""The stages of one request: assemble, predict, order. It knows nothing of time or threads."""

from collections.abc import Iterator

import numpy as np

from widerank.features.contract import Logits
from widerank.ranking.answer import Degradation, Item, Ranking
from widerank.ranking.assembler import Assembled
from widerank.ranking.engine import Engine
from widerank.ranking.heads import predictions
from widerank.ranking.order import Places, best_first, scored_first
from widerank.ranking.predict import Predictor, crosses_in_steps, steps_over
from widerank.ranking.query import Query
from widerank.ranking.result import Result


class Pipeline:
    """Call `assemble`, then `predict` on the candidates in line, then `finish`.

    The line starts in the order sent, and `first_pass` may reorder the rest of it once. Several
    threads may `predict` at once. A stage that can take long yields between its pieces.
    """

    _assembled: Assembled
    _crosses: Logits
    _logits: Logits

    def __init__(self, engine: Engine, query: Query) -> None:
        self._engine = engine
        self._query = query
        self._line: Places | None = None
        self._predictor: Predictor | None = None

    def assemble(self) -> Iterator[None]:
        self._assembled = yield from self._engine.assembler.steps(self._query)
        self._crosses = yield from crosses_in_steps(self._engine.version, self._assembled)
        self._logits = np.full(self._crosses.shape, np.nan)

    def first_pass(self, first: int) -> Iterator[None]:
        """Put the line from `first` on in the first pass's order, if the version has one."""
        line = np.arange(len(self._logits))
        if self._engine.first_pass:
            predictor = Predictor(self._engine.first_pass, self._assembled, self._crosses)
            rough = np.empty(self._logits.shape)
            for piece in steps_over(self._assembled, first):
                if piece.start > first:
                    yield
                rough[piece] = predictor.logits(piece, len(line))
            line[first:] = first + best_first(rough[first:, 0])
        self._line = line

    def in_line(self, span: slice) -> slice | Places:
        """The candidates at some places in the line."""
        return span if self._line is None else self._line[span]

    def predict(self, places: slice | Places) -> int:
        """Run the full model on some candidates, and say how many they were."""
        full = self._engine.full
        self._predictor = self._predictor or Predictor(full, self._assembled, self._crosses)
        logits = self._predictor.logits(places, full.graphs.chunk)
        if not np.isfinite(logits).all():
            raise FloatingPointError(
                f"version {self._engine.number} gave a score that is not finite"
            )
        self._logits[places] = logits
        return len(logits)

    def finish(self, scored: int, request_id: str) -> Result:
        """The first `scored` in line must have been predicted. The caller fills in `took_ms`."""
        query, scores = self._query, self._logits[:, 0]
        if self._line is None:
            order = best_first(scores)[: query.top_k]
        else:
            order = scored_first(scores, self._line, scored)[: query.top_k]
        contract = self._engine.version.manifest.contract
        shown = predictions(contract, self._logits[order[:scored]])[:, 0].tolist()
        shown += [None] * (len(order) - len(shown))
        items = list(map(Item, map(query.ids.__getitem__, order.tolist()), shown))
        degraded: list[Degradation] = ["budget"] if scored < len(scores) else []
        if query.stale:
            degraded.append("store")
        engine, unknown_ids = self._engine, self._assembled.unknown_ids
        ranking = Ranking(request_id, engine.number, items, scored, degraded, unknown_ids, 0.0)
        return Result(engine.version, query, self._assembled, self._logits, order, ranking)
