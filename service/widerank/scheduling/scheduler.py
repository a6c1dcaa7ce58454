"""Runs jobs on a fixed number of threads, a turn at a time, so that none waits long."""

import math
import threading
from asyncio import AbstractEventLoop
from bisect import insort
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from time import perf_counter
from typing import NoReturn

from widerank.errors import OverloadedError
from widerank.scheduling.budget import Budget, time_left
from widerank.scheduling.costs import BRIEF_SECONDS
from widerank.scheduling.estimates import LEAST_DEPTH, CostEstimate
from widerank.scheduling.job import Job

MAX_WAITING = 1024
MAX_WAITING_CANDIDATES = 500_000
NO_ROOM = "there is more work waiting than fits the budget; retry later"

_TURN = 0.003  # Seconds of work after which other jobs get their chance.
_SHORTEST_FULL = 6
_MOST_LAG = 0.2  # Of a budget.


class Scheduler:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "widerank")
        self._lock = threading.Lock()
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
    def idle(self) -> bool:
        return not self._busy

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def full(self) -> bool:
        """Whether the queue is as long as when it last refused: shedding then costs no parse."""
        return len(self._waiting) >= self._full_at

    def try_here(self, job: Job) -> None:
        """Give a brief job one turn on the calling thread. If it stays `open`, `submit` it."""
        # A caller that is falling behind must queue, for only queued work is planned together.
        behind = self._waiting or perf_counter() - job.arrival > _MOST_LAG * job.budget
        if job.size <= job.costs.brief and not behind:
            self._turn(job, shared=False)

    def run(self, job: Job) -> None:
        """Finish a job, or raise its error. Other threads help only with a long one."""
        if self.threads == 1 or job.size <= job.costs.brief:
            while job.open:
                self._turn(job, shared=False)
        else:
            done = threading.Event()
            job.on_done = lambda _: done.set()
            if not self._start_here(job):
                self.submit(job)
            done.wait()
        job.raise_error()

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

    def submit(self, job: Job) -> None:
        """Queue a job; its `on_done` may be called on any thread. Raises if there is no time."""
        needs = CostEstimate.of(job)
        with self._lock:
            if self._waiting:
                self._admit(needs)
                if self._loop and not job.encoded:
                    # The first step looks up the ids. Once they have waited, and left the
                    # processor's cache, that takes three times as long.
                    job.encode(0)
            job.behind_others = self._busy == self.threads
            self._enqueue(needs)

    def check_room(self) -> None:
        if self.full:
            _refuse()

    def _admit(self, new: CostEstimate) -> None:
        waiting = self._waiting
        if not self._budget.admits(new, waiting, perf_counter(), self.threads):
            # Patient work at the back of the queue says nothing about room for an urgent job.
            if waiting[-1].priority <= new.priority:
                self._full_at = max(_SHORTEST_FULL, len(waiting))
            _refuse()
        candidates = sum(each.job.size for each in waiting)
        if len(waiting) >= MAX_WAITING or candidates > MAX_WAITING_CANDIDATES:
            _refuse()

    def _enqueue(self, needs: CostEstimate) -> None:
        insort(self._waiting, needs, key=itemgetter(0))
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
            if self._budget.expired(first, self._waiting, perf_counter(), self.threads):
                first.job.error = OverloadedError(
                    "the budget ran out before there was a ranking; retry later, or raise budget_ms"
                )
        self._turn(first.job, shared=True)
        return True

    def _turn(self, job: Job, shared: bool) -> None:
        """Do a job's next piece of work.

        One thread at a time plans a job. With `shared` it requeues what it leaves before it
        starts scoring, so that idle threads score the rest in parallel.
        """
        count, more = 0, False
        try:
            if not job.error and not job.abandoned:
                count, more = self._plan(job, shared)
        except Exception as error:
            job.error = error
        places = job.claim(count)
        with self._lock:
            job.running += 1
            job.open = more
            if more and shared:
                self._enqueue(CostEstimate.of(job))
        try:
            if count:
                job.score(places)
        except Exception as error:
            job.error = error
        with self._lock:
            job.running -= 1
            last = not job.running and not job.open
        if last:
            job.finish()

    def _plan(self, job: Job, shared: bool) -> tuple[int, bool]:
        """How many candidates to score in this turn, and whether another turn should follow."""
        if not job.encoded:
            job.encode(_TURN)
        elif job.midway:
            job.shortlist(_TURN)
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
        if not job.shortlisted and (count < rest or at_risk):
            job.shortlist(_TURN)
            if job.midway:
                return 0, True
        helpers = threads - self._busy if shared else 0
        if helpers and job.costs.model.of(count) > BRIEF_SECONDS:
            turn = min(turn, math.ceil(count / (helpers + 1)))
        if count > turn:
            return math.ceil(count / math.ceil(count / turn)), True
        # With nobody waiting the plan is made again, in case the estimate was too gloomy.
        return count, 0 < count < rest and not self._waiting


def _refuse() -> NoReturn:
    raise OverloadedError(NO_ROOM)
