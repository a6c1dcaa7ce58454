"""Explains ranked requests in the background, one at a time."""

import asyncio
from itertools import cycle
from time import perf_counter

from widerank.errors import OverloadedError
from widerank.pacing import Traffic, background_thread, yield_to_requests
from widerank.ranking.explain import ByHead, Explainer
from widerank.ranking.model import Model
from widerank.ranking.result import Result
from widerank.scheduling.caller import Caller

MOST_EXPLAINED = 20
MOST_WAITING = 4
MOST_SECONDS = 20


class Explanations:
    def __init__(self, traffic: Traffic) -> None:
        self._thread = background_thread("explain", traffic)
        self._waiting = 0

    def check_room(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise OverloadedError("too many explanations are waiting; retry later")

    async def of(self, model: Model, result: Result, caller: Caller) -> list[ByHead | None]:
        """For the first items; None for one that the full model did not score."""
        self.check_room()
        deadline = perf_counter() + MOST_SECONDS

        def pause() -> None:
            yield_to_requests()
            if caller.gone or perf_counter() > deadline:
                raise OverloadedError("there was no time to explain; lower top_k, or retry later")

        def explain() -> list[ByHead | None]:
            scored = [item.score is not None for item in result.ranking.items[:MOST_EXPLAINED]]
            if not any(scored):
                return []
            rows = result.assembled.rows.take(result.order[: len(scored)][scored])
            # Candidates that differ in nothing share one row, and so one explanation.
            explanations = cycle(Explainer(model, pause).explain(rows))
            return [next(explanations) if has_score else None for has_score in scored]

        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(explain))
        finally:
            self._waiting -= 1
