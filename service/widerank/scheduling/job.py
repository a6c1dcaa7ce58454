"""A request's pipeline as the scheduler runs it: in timed turns, up to a deadline."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from time import perf_counter
from typing import NamedTuple

from widerank.ranking.engine import Engine
from widerank.ranking.order import Places
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.scheduling.caller import Caller
from widerank.scheduling.costs import Costs


class Stage(IntEnum):
    """How far a job has come. The full model may run only in ASSEMBLED and PAST_FIRST_PASS."""

    NEW = 0
    ASSEMBLING = 1
    ASSEMBLED = 2
    IN_FIRST_PASS = 3
    PAST_FIRST_PASS = 4


@dataclass(slots=True)
class Timings:
    """Seconds of work in each stage."""

    encode: float = 0.0
    first_pass: float = 0.0
    model: float = 0.0
    answer: float = 0.0


class Finished(NamedTuple):
    result: Result
    timings: Timings


class Job:
    """Each step's duration updates the estimates in `costs`.

    Times are on `time.perf_counter`'s clock.
    """

    def __init__(
        self, engine: Engine, costs: Costs, query: Query, caller: Caller, budget: float = math.inf
    ) -> None:
        self.caller = caller
        self.budget = budget
        self.deadline = caller.arrival + budget
        self.size = len(query.ids)
        self.costs = costs
        self.timings = Timings()
        self.stage = Stage.NEW
        self.claimed = 0
        """How many candidates the full model has scored, or is scoring."""
        self.has_first_pass = engine.first_pass is not None
        self.has_inline_features = bool(query.columns)
        self._pipeline = Pipeline(engine, query)
        self._steps: Iterator[None] = iter(())

    @property
    def midway(self) -> bool:
        """Whether `assemble` or `first_pass` ran out of time, and must be called again."""
        return self.stage is Stage.ASSEMBLING or self.stage is Stage.IN_FIRST_PASS

    @property
    def unclaimed(self) -> int:
        return self.size - self.claimed

    def assemble(self, seconds: float = math.inf) -> None:
        if self.stage is Stage.NEW:
            self.stage, self._steps = Stage.ASSEMBLING, self._pipeline.assemble()
        self.timings.encode += self._advance(seconds, Stage.ASSEMBLED)
        if self.stage is Stage.ASSEMBLED:
            self.costs.encode.learn(self.size, self.timings.encode)
            self.size = self._pipeline.size

    def first_pass(self, seconds: float = math.inf) -> None:
        """Order the candidates that are not yet claimed."""
        if self.stage is Stage.ASSEMBLED:
            self.stage, self._steps = Stage.IN_FIRST_PASS, self._pipeline.first_pass(self.claimed)
        self.timings.first_pass += self._advance(seconds, Stage.PAST_FIRST_PASS)
        if self.stage is Stage.PAST_FIRST_PASS:
            self.costs.first_pass.learn(self.unclaimed, self.timings.first_pass)

    def claim(self, count: int) -> slice | Places:
        """The next candidates in the scoring order, for one call of `predict`."""
        span = slice(self.claimed, min(self.size, self.claimed + count))
        self.claimed = span.stop
        return self._pipeline.in_scoring_order(span)

    def predict(self, places: slice | Places) -> None:
        start = perf_counter()
        count = self._pipeline.predict(places)
        seconds = perf_counter() - start
        self.timings.model += seconds
        self.costs.model.learn(count, seconds)

    def finish(self) -> Finished:
        start = perf_counter()
        result = self._pipeline.finish(self.claimed, self.caller.request_id)
        now = perf_counter()
        result.ranking.took_ms = round((now - self.caller.arrival) * 1000, 3)
        self.timings.answer = now - start
        self.costs.answer.learn(self.size, self.timings.answer)
        return Finished(result, self.timings)

    def _advance(self, seconds: float, then: Stage) -> float:
        start = perf_counter()
        for _ in self._steps:
            if perf_counter() - start >= seconds:
                break
        else:
            self.stage = then
        return perf_counter() - start
