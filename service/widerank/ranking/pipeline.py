"""The stages of one request: assemble, filter, predict, score, arrange.

It knows nothing of time or threads.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from widerank.features.contract import Logits
from widerank.ranking.answer import Degradation, Item, Ranking
from widerank.ranking.assembler import Assembled
from widerank.ranking.decision import Decision
from widerank.ranking.engine import Engine
from widerank.ranking.heads import predictions
from widerank.ranking.order import Places, best_first, scored_first
from widerank.ranking.predict import Predictor
from widerank.ranking.query import Query
from widerank.ranking.result import Result

# Candidates in one step of the first pass, by whether they share a request side.
_STEP = {True: 4096, False: 128}


class Pipeline:
    """Call `assemble`, then `predict` on the candidates in line, then `finish`.

    The line starts in the order sent, without the candidates that a filter drops. `first_pass` may
    reorder the rest of it once. Several threads may `predict` at once. A stage that can take long
    yields between its pieces.
    """

    _assembled: Assembled

    def __init__(self, engine: Engine, query: Query) -> None:
        self.size = len(query.ids)
        """How many candidates are in line. It may fall during `assemble`."""
        self._engine = engine
        self._query = query
        self._line: Places | None = None
        self._predictor: Predictor | None = None
        self._predicted: list[tuple[slice | Places, Logits]] = []
        is_plain = engine.is_plain and query.options is None and query.policy is None
        self._decision = None if is_plain else Decision(engine, query)

    def assemble(self) -> Iterator[None]:
        engine, decision = self._engine, self._decision
        query = decision.values.for_the_model() if decision else self._query
        self._assembled = yield from engine.assembler.steps(query)
        if decision:
            self._line = yield from decision.kept(self._assembled)
            self.size = self.size if self._line is None else len(self._line)

    def first_pass(self, first: int) -> Iterator[None]:
        """Put the line from `first` on in the first pass's order, if the version has one."""
        decision = self._decision
        line = np.arange(self.size) if self._line is None else self._line.copy()
        first = max(first, decision.pinned) if decision else first
        if self._engine.first_pass:
            assembled, engine = self._assembled, self._engine
            predictor = Predictor(self._engine.first_pass, engine.version.crosses, assembled)
            rough = np.zeros((len(assembled.slots), len(engine.scope.heads)))
            step = _STEP[assembled.one_request]
            for start in range(first, self.size, step):
                if start > first:
                    yield
                places = self.in_line(slice(start, start + step))
                rough[places] = predictor.logits(places, step)
            merits = rough[:, 0]
            if decision and decision.formula:
                merits = decision.scores(predictions(self._engine.version.manifest.contract, rough))
            line[first:] = line[first:][best_first(merits[line[first:]])]
        self._line = line

    def in_line(self, span: slice) -> slice | Places:
        """The candidates at some places in the line."""
        return span if self._line is None else self._line[span]

    def predict(self, places: slice | Places) -> int:
        """Run the full model on some candidates, and say how many they were."""
        engine = self._engine
        if self._predictor is None:
            self._predictor = Predictor(engine.full, engine.version.crosses, self._assembled)
        logits = self._predictor.logits(places, engine.full.graphs.chunk)
        if not math.isfinite(np.vdot(logits, logits)):
            raise FloatingPointError(f"version {engine.number} gave a score that is not finite")
        self._predicted.append((places, logits))
        return len(logits)

    def finish(self, scored: int, request_id: str) -> Result:
        """The first `scored` in line must have been predicted. The caller fills in `took_ms`."""
        engine, query, decision, logits = self._engine, self._query, self._decision, self._logits()
        degraded: list[Degradation] = ["budget"] if scored < self.size else []
        if query.stale:
            degraded.append("store")
        if (fallback := engine.version.manifest.contract.fallback) and (logits == fallback).any():
            degraded.append("not_finite")
        unknown_ids = self._assembled.unknown_ids
        ranking = Ranking(request_id, engine.number, [], scored, degraded, unknown_ids, 0.0)
        ranking.unknown_user = self._assembled.unknown_user
        contract, by_formula = engine.version.manifest.contract, None
        if decision:
            predicted = predictions(contract, logits)
            scores = decision.scores(predicted)
            by_formula = scores if decision.formula else None
            order = self._best_first(scores if decision.formula else logits[:, 0], scored)
            order, ranking.unmet_rules = decision.arranged(order, scores)
            ranking.items = decision.items(order, scores, predicted)
            ranking.policy = query.policy.number if query.policy else None
        else:
            order = self._best_first(logits[:, 0], scored)[: query.top_k]
            predicted = predictions(contract, logits.take(order[:scored], 0))
            shown: list[Any] = predicted.ravel().tolist()
            shown += [None] * (len(order) - len(shown))
            ranking.items = list(map(Item, map(query.ids.__getitem__, order.tolist()), shown))
        return Result(engine.version, query, self._assembled, logits, order, ranking, by_formula)

    def _logits(self) -> Logits:
        """By candidate, in the order sent; NaN where the full model did not run."""
        shape = len(self._query.ids), len(self._engine.scope.heads)
        if self._line is None and self._predicted and self._predicted[0][1].shape == shape:
            return self._predicted[0][1]
        logits = np.full(shape, np.nan)
        for places, predicted in self._predicted:
            logits[places] = predicted
        return logits

    def _best_first(self, merits: Logits, scored: int) -> Places:
        if self._line is None:
            return best_first(merits)
        return scored_first(merits, self._line, scored)
