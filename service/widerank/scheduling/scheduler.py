"""Runs jobs on a fixed number of threads, a turn at a time, so that none waits long."""

import math
import threading
from asyncio import AbstractEventLoop, Event, get_running_loop
from bisect import insort
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import itemgetter
from time import perf_counter
from typing import NoReturn, cast

from widerank.errors import AbandonedError, OverloadedError
from widerank.scheduling.budget import Budget, time_left
from widerank.scheduling.costs import BRIEF_SECONDS
from widerank.scheduling.estimates import LEAST_DEPTH, CostEstimate
from widerank.scheduling.job import Finished, Job, Stage

MAX_WAITING = 1024
MAX_WAITING_CANDIDATES = 500_000
NO_ROOM = "there is more work waiting than fits the budget; retry later"

_TURN = 0.003  # Seconds of work after which other jobs get their chance.
_SHORTEST_FULL = 6
_MOST_LAG = 0.2  # Of a budget.


OnDone = Callable[[Finished | Exception], object]


@dataclass(slots=True)
class _Plan:
    """Where the scheduler stands with one job."""

    on_done: OnDone
    queued: bool = False
    """Whether it had to wait for a thread."""
    running: int = 0
    """How many threads are working on it."""
    open: bool = True
    """Whether it will get another turn."""
    error: Exception | None = None


class Scheduler:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "widerank")
        self._lock = threading.Lock()
        self._plans: dict[Job, _Plan] = {}
        self._waiting: list[CostEstimate] = []
        self._full_at = math.inf
        self._budget = Budget()
        self._busy = 0
        self._loop: AbstractEventLoop | None = None

    def take_turns_with(self, loop: AbstractEventLoop) -> None:
        """With one thread, take turns between the callbacks of the loop that submits them.

        On one core a thread adds no parallelism, and switching to it adds a quarter to a short job.
        """
        if self.threads == 1:
            self._loop = loop

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def check_room(self) -> None:
        """Raises while the queue is as long as when it last refused a job."""
        if len(self._waiting) >= self._full_at:
            _refuse()

    async def rank(self, job: Job) -> Finished:
        """Finish a job, or raise its error. A brief one runs here and now, unless others wait."""
        # A caller that is falling behind must queue, for only queued work is planned together.
        behind = self._waiting or perf_counter() - job.caller.arrival > _MOST_LAG * job.budget
        outcomes: list[Finished | Exception] = []
        if job.size <= job.costs.brief and not behind:
            self._plans[job] = _Plan(outcomes.append)
            self._turn(job, shared=False)
        if not outcomes:
            loop, done, here = get_running_loop(), Event(), threading.get_ident()

            def deliver(outcome: Finished | Exception) -> None:
                outcomes.append(outcome)
                done.set() if threading.get_ident() == here else loop.call_soon_threadsafe(done.set)

            self.submit(job, deliver)
            await done.wait()
        return _unwrap(outcomes)

    def run(self, job: Job) -> Finished:
        """`rank`, for a caller that is a thread. Other threads help only with a long job."""
        outcomes: list[Finished | Exception] = []
        if self.threads == 1 or job.size <= job.costs.brief:
            self._plans[job] = _Plan(outcomes.append)
            while not outcomes:
                self._turn(job, shared=False)
        else:
            done = threading.Event()

            def deliver(outcome: Finished | Exception) -> None:
                outcomes.append(outcome)
                done.set()

            self._plans[job] = _Plan(deliver)
            if not self._start_here(job):
                self.submit(job, deliver)
            done.wait()
        return _unwrap(outcomes)

    def _start_here(self, job: Job) -> bool:
        """Take a free thread's place for the job's first turn, which saves waking one."""
        with self._lock:
            if self._busy == self.threads:
                return False
            self._busy += 1
        try:
            self._turn(job, shared=True)
        finally:
            with self._lock:
                self._busy -= 1
                if self._waiting:
                    self._wake()
        return True

    def submit(self, job: Job, on_done: OnDone) -> None:
        """Queue a job, or raise if there is no time. `on_done` may be called on any thread."""
        self._plans.pop(job, None)
        estimate = CostEstimate.of(job)
        with self._lock:
            if self._waiting:
                self._admit(estimate)
                if self._loop and job.stage is Stage.NEW:
                    # The first step looks up the ids. Once they have waited, and left the
                    # processor's cache, that takes three times as long.
                    job.assemble(0)
            self._plans[job] = _Plan(on_done, queued=self._busy == self.threads)
            self._enqueue(estimate)

    def _admit(self, new: CostEstimate) -> None:
        waiting = self._waiting
        if not self._budget.admits(new, waiting, perf_counter(), self.threads):
            # Patient work at the back of the queue says nothing about room for an urgent job.
            if waiting[-1].priority <= new.priority:
                self._full_at = max(_SHORTEST_FULL, len(waiting))
            _refuse()
        candidates = sum(other.job.size for other in waiting)
        if len(waiting) >= MAX_WAITING or candidates > MAX_WAITING_CANDIDATES:
            _refuse()

    def _enqueue(self, estimate: CostEstimate) -> None:
        insort(self._waiting, estimate, key=itemgetter(0))
        self._wake()

    def _wake(self) -> None:
        if self._busy < self.threads:
            self._busy += 1
            if self._loop:
                self._loop.call_soon(self._work_on_loop, self._loop)
            else:
                self._pool.submit(self._work)

    def _work(self) -> None:
        while self._next_turn():
            pass

    def _work_on_loop(self, loop: AbstractEventLoop, since: float | None = None) -> None:
        if since and self._waiting:
            self._budget.gap.learn(0, perf_counter() - since)
        if self._next_turn():
            loop.call_soon(self._work_on_loop, loop, perf_counter())

    def _next_turn(self) -> bool:
        """False if nothing is waiting, and the calling worker has stopped."""
        with self._lock:
            if not self._waiting:
                self._busy -= 1
                return False
            first = self._waiting.pop(0)
            self._full_at = math.inf
            plan, now = self._plans[first.job], perf_counter()
            if self._budget.expired(first, self._waiting, now, self.threads, plan.queued):
                plan.error = OverloadedError(
                    "the budget ran out before there was a ranking; retry later, or raise budget_ms"
                )
        self._turn(first.job, shared=True)
        return True

    def _turn(self, job: Job, shared: bool) -> None:
        """Do a job's next piece of work.

        One thread at a time plans a job. With `shared` it requeues what it leaves before it
        starts scoring, so that idle threads score the rest in parallel.
        """
        plan, count, more = self._plans[job], 0, False
        try:
            if job.caller.gone:
                plan.error = AbandonedError("the client closed the connection")
            if not plan.error:
                count, more = self._plan_turn(job, shared)
        except Exception as error:
            plan.error = error
        places = job.claim(count)
        with self._lock:
            plan.running += 1
            plan.open = more
            if more and shared:
                self._enqueue(CostEstimate.of(job))
        try:
            if count:
                job.predict(places)
        except Exception as error:
            plan.error = error
        with self._lock:
            plan.running -= 1
            last = not plan.running and not plan.open
        if last:
            self._finish(job)

    def _finish(self, job: Job) -> None:
        plan = self._plans.pop(job)
        try:
            outcome = plan.error or job.finish()
        except Exception as error:
            outcome = error
        plan.error = None  # Its traceback refers to the plan, which would wait for a collection.
        plan.on_done(outcome)

    def _plan_turn(self, job: Job, shared: bool) -> tuple[int, bool]:
        """How many candidates to score in this turn, and whether another turn should follow."""
        if job.stage < Stage.ASSEMBLED:
            job.assemble(_TURN)
        elif job.midway:
            job.first_pass(_TURN)
        if job.midway:
            return 0, True
        rest = job.size - job.claimed
        if not rest:
            return 0, False
        threads = self.threads if shared else 1
        now = perf_counter()
        count = self._budget.depth(job, self._waiting.copy(), now, threads)
        turn = max(LEAST_DEPTH, job.costs.model.rows_in(_TURN))
        # A long job that may yet be cut short starts with its best candidates.
        at_risk = rest > turn and 2 * job.costs.model.of(rest) > time_left(job, now)
        if job.stage is Stage.ASSEMBLED and (count < rest or at_risk):
            job.first_pass(_TURN)
            if job.midway:
                return 0, True
        helpers = threads - self._busy if shared else 0
        if helpers and job.costs.model.of(count) > BRIEF_SECONDS:
            turn = min(turn, math.ceil(count / (helpers + 1)))
        if count > turn:
            return math.ceil(count / math.ceil(count / turn)), True
        # With nobody waiting the plan is made again, in case the estimate was too gloomy.
        return count, 0 < count < rest and not self._waiting


def _unwrap(outcomes: list[Finished | Exception]) -> Finished:
    """Takes the outcome out, so that an error's traceback does not lead back to the error."""
    if isinstance(outcomes[0], Exception):
        raise cast(Exception, outcomes.pop())
    return outcomes[0]


def _refuse() -> NoReturn:
    raise OverloadedError(NO_ROOM)
