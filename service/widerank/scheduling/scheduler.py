"""Runs jobs a turn at a time, so that none waits long.

A turn runs on its caller's thread, which in a server is the event loop. So the queue needs no
lock, and the loop never waits for the GIL. Other threads only help with a turn's scoring.
"""

import asyncio
import math
from bisect import insort
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from time import perf_counter

from widerank.errors import AbandonedError, OverloadedError
from widerank.scheduling.budget import Budget, time_left
from widerank.scheduling.estimates import LEAST_DEPTH, CostEstimate
from widerank.scheduling.job import Finished, Job, Stage
from widerank.scheduling.queues import FairQueues, Queue

MAX_WAITING = 1024
MAX_WAITING_CANDIDATES = 500_000
"""Both are for a worker, and its models have equal parts."""

_NO_ROOM = "there is more work waiting than fits the budget; retry later"
_TOO_LATE = "the budget ran out before there was a ranking; retry later, or raise budget_ms"

_TURN = 0.003  # Seconds of work after which sockets and other jobs get their chance.
_FEW = 16  # Up to so many short jobs may all have their turns in one round of the loop.
_MOST_LAG = 0.01  # Seconds since its arrival after which a job may not skip the queue.
_LEAST_PIECE = 0.0005  # Seconds of scoring that are worth waking a thread for.


class Scheduler:
    """Where a method takes a `model`, that is its place among the `models`, from 0."""

    def __init__(
        self, threads: int, threads_under_load: int | None = None, models: int = 1
    ) -> None:
        """A job is scored on up to `threads`, or on `threads_under_load` while others wait."""
        self._threads = threads
        self._threads_under_load = threads_under_load or threads
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "widerank")
        self._queues = FairQueues(models)
        self._tickets: dict[Job, asyncio.Future[bool]] = {}
        """Resolved with whether a waiting job gets a turn, or has expired."""
        self._dispatching = False

    def waiting(self, model: int = 0) -> int:
        return len(self._queues.all[model].waiting)

    def check_room(self, model: int = 0) -> None:
        """Raises while a model's queue is as long as when it last refused a job."""
        queue = self._queues.all[model]
        if queue.waiting and queue.budget.is_full(len(queue.waiting), perf_counter()):
            raise OverloadedError(_NO_ROOM)

    def run(self, job: Job) -> Finished:
        """Finish a job on this thread, outside the queue. Any number of threads may call it."""
        while not self._turn(job, self._queues.all[0].budget, []):
            pass
        return job.finish()

    async def rank(self, job: Job, model: int = 0) -> Finished:
        """Finish a job, or raise its error. All callers must be on one event loop."""
        queue = self._queues.all[model]
        # A job that the loop reached late must queue, since only queued work is planned together.
        lag = perf_counter() - job.caller.arrival
        if self._dispatching or lag > min(job.budget / 5, _MOST_LAG):
            # Waiting for a turn takes two rounds of the loop, and other models make those long.
            if queue.waiting or not self._queues.is_owed_a_turn(queue):
                self._admit(job, queue)
            elif self._counted_turn(job, queue):
                return job.finish()
        elif self._turn(job, queue.budget, []):
            return job.finish()
        while True:
            await self._wait_for_turn(job, queue)
            if self._counted_turn(job, queue):
                return job.finish()

    def _counted_turn(self, job: Job, queue: Queue) -> bool:
        start = perf_counter()
        try:
            return self._turn(job, queue.budget, queue.waiting, self._queues.rivals(queue))
        finally:
            queue.turn_ended = perf_counter()
            queue.served += queue.turn_ended - start

    def _admit(self, job: Job, queue: Queue) -> None:
        if not (waiting := queue.waiting):
            return
        estimate, models = CostEstimate.of(job, self._threads_under_load), len(self._queues.all)
        if (
            not queue.budget.admits(estimate, waiting, perf_counter())
            or len(waiting) >= MAX_WAITING / models
            or sum([other.job.size for other in waiting]) > MAX_WAITING_CANDIDATES / models
        ):
            raise OverloadedError(_NO_ROOM)
        job.caller.kept_waiting = True
        # The first step looks up the ids. Once they have waited, and left the processor's cache,
        # that takes three times as long. So it is with the features that come with them.
        job.assemble(_TURN / 2 if job.has_inline_features else 0)

    async def _wait_for_turn(self, job: Job, queue: Queue) -> None:
        loop, estimate = asyncio.get_running_loop(), CostEstimate.of(job, self._threads_under_load)
        insort(queue.waiting, estimate, key=itemgetter(0))
        self._tickets[job] = ticket = loop.create_future()
        if not self._dispatching:
            self._dispatching = True
            loop.call_soon(self._dispatch, loop)
        if not await ticket:
            raise OverloadedError(_TOO_LATE)
        if queue.turn_ended is not None:
            queue.budget.gap.learn(0, perf_counter() - queue.turn_ended)
            queue.turn_ended = None
        if job.caller.gone:
            raise AbandonedError("the client closed the connection")

    def _dispatch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Give out one turn for each round of the loop, so that sockets are served between.

        There are two exceptions. Expired jobs all leave at once, since more than one may arrive in
        a round. And a few short jobs all run at once, or steady traffic would never again find the
        queue empty, and skip it.
        """
        all_at_once = self._are_few()
        while queue := self._queues.next():
            first = queue.waiting.pop(0)
            ticket = self._tickets.pop(first.job)
            if not ticket.cancelled():
                ticket.set_result(not queue.budget.expired(first, queue.waiting, perf_counter()))
                if ticket.result() and not all_at_once:
                    loop.call_soon(self._dispatch, loop)
                    return
        self._dispatching = False

    def _are_few(self) -> bool:
        """Whether all the waiting jobs together take no longer than a turn, and need no plan."""
        if len(self._tickets) > _FEW:
            return False
        waiting = [estimate for queue in self._queues.all for estimate in queue.waiting]
        work, now = sum(estimate.fixed + estimate.model for estimate in waiting), perf_counter()
        return work < _TURN and all(2 * work < time_left(other.job, now) for other in waiting)

    def _turn(self, job: Job, budget: Budget, waiting: list[CostEstimate], rivals: int = 0) -> bool:
        """Do a job's next piece of work, and say whether it is ready to finish.

        `waiting` are the same model's other jobs, and `rivals` counts the other busy models.
        """
        if job.stage < Stage.ASSEMBLED:
            job.assemble(_TURN)
        elif job.midway:
            job.first_pass(_TURN)
        if job.midway:
            return False
        if not (rest := job.unclaimed):
            return True
        now, whole = perf_counter(), job.costs.model.of(rest)
        # A long job that may be cut later gets the first pass now. Otherwise its early turns would
        # go to the candidates that were sent first, and not to the best.
        at_risk = 2 * whole * (1 + rivals) > time_left(job, now)
        threads = self._threads_under_load if waiting or rivals else self._threads
        count = budget.depth(job, waiting, now, threads, rivals) if waiting or at_risk else rest
        most = max(LEAST_DEPTH, job.costs.model.rows_in(_TURN) * threads)
        if job.stage is Stage.ASSEMBLED and (count < rest or (at_risk and rest > most)):
            job.first_pass(_TURN)
            if job.midway:
                return False
        if count > most:
            self._score(job, math.ceil(count / math.ceil(count / most)), threads)
            return False
        if count:
            self._score(job, count, threads)
        # With nobody waiting the plan is made again, in case the estimate was too high.
        return count in (0, rest) or bool(waiting or rivals)

    def _score(self, job: Job, count: int, threads: int) -> None:
        parts = min(threads, count, int(job.costs.model.of(count) / _LEAST_PIECE))
        if parts < 2:
            job.predict(job.claim(count))
            return
        first, *others = [job.claim((count + part) // parts) for part in range(parts)]
        helped = [self._helpers.submit(job.predict, places) for places in others]
        job.predict(first)
        for places, future in zip(others, helped, strict=True):
            # A helper that has not begun has no free core, or is busy with another caller's job.
            if future.cancel():
                job.predict(places)
            else:
                future.result()
