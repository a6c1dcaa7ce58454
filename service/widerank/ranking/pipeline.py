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
    """Call `assemble`, then `predict` on the candidates in the scoring order, then `finish`.

    The scoring order says which candidates get the full model first, which matters if time runs
    out. It starts as the order sent, without the candidates that a filter drops. `first_pass` may
    sort its unscored part, once. Several threads may `predict` at once. A stage that can take long
    yields between its pieces.
    """

    _assembled: Assembled

    def __init__(self, engine: Engine, query: Query) -> None:
        self.size = len(query.ids)
        """How many candidates there are to score. Filters lower it during `assemble`."""
        self._engine = engine
        self._query = query
        self._scoring_order: Places | None = None
        """None while it is all the candidates, in the order sent."""
        self._predictor: Predictor | None = None
        self._predicted: list[tuple[slice | Places, Logits]] = []
        is_plain = engine.is_plain and query.options is None and query.policy is None
        self._decision = None if is_plain else Decision(engine, query)

    def assemble(self) -> Iterator[None]:
        engine, decision = self._engine, self._decision
        query = decision.values.for_the_model() if decision else self._query
        self._assembled = yield from engine.assembler.steps(query)
        if decision:
            self._scoring_order = yield from decision.kept(self._assembled)
            self.size = self.size if self._scoring_order is None else len(self._scoring_order)

    def first_pass(self, first: int) -> Iterator[None]:
        """Sort the scoring order from `first` on by the first pass, if the version has one."""
        engine, decision = self._engine, self._decision
        order = np.arange(self.size) if self._scoring_order is None else self._scoring_order.copy()
        first = max(first, decision.pinned) if decision else first
        if engine.first_pass:
            assembled = self._assembled
            predictor = Predictor(engine.first_pass, engine.version.crosses, assembled)
            logits = np.zeros((len(assembled.slots), len(engine.scope.heads)))
            step = _STEP[assembled.one_request]
            for start in range(first, self.size, step):
                if start > first:
                    yield
                places = self.in_scoring_order(slice(start, start + step))
                logits[places] = predictor.logits(places, step)
            scores = logits[:, 0]
            if decision and decision.formula:
                scores = decision.scores(predictions(engine.version.manifest.contract, logits))
            order[first:] = order[first:][best_first(scores[order[first:]])]
        self._scoring_order = order

    def in_scoring_order(self, span: slice) -> slice | Places:
        """The candidates in a span of the scoring order."""
        return span if self._scoring_order is None else self._scoring_order[span]

    def predict(self, places: slice | Places) -> int:
        """Run the full model on some candidates, and say how many they were."""
        engine = self._engine
        if self._predictor is None:
            self._predictor = Predictor(
                engine.full, engine.version.crosses, self._assembled, engine.model.outliers
            )
        logits = self._predictor.logits(places, engine.full.graphs.chunk)
        if not math.isfinite(np.vdot(logits, logits)):
            raise FloatingPointError(f"version {engine.number} gave a score that is not finite")
        self._predicted.append((places, logits))
        return len(logits)

    def finish(self, scored: int, request_id: str) -> Result:
        """The first `scored` of the scoring order must have been predicted.

        The caller fills in `took_ms`.
        """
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
            ids = query.ids
            ranking.items = list(map(Item, [ids[place] for place in order.tolist()], shown))
        return Result(engine.version, query, self._assembled, logits, order, ranking, by_formula)

    def _logits(self) -> Logits:
        """By candidate, in the order sent; NaN where the full model did not run."""
        shape = len(self._query.ids), len(self._engine.scope.heads)
        if self._scoring_order is None and self._predicted and self._predicted[0][1].shape == shape:
            return self._predicted[0][1]
        logits = np.full(shape, np.nan)
        for places, predicted in self._predicted:
            logits[places] = predicted
        return logits

    def _best_first(self, scores: Logits, scored: int) -> Places:
        if self._scoring_order is None:
            return best_first(scores)
        return scored_first(scores, self._scoring_order, scored)
