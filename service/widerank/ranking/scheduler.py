"""Runs jobs on a fixed number of threads, a turn at a time, so that none waits long."""

import math
import threading
from bisect import insort
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple, NoReturn, Self

from widerank.errors import OverloadedError
from widerank.ranking import budget
from widerank.ranking.costs import BRIEF_SECONDS
from widerank.ranking.job import Job

MAX_WAITING = 1024
MAX_WAITING_CANDIDATES = 500_000

_TURN = 0.004  # Seconds of the full model after which other jobs get their chance.
# A queue that has just been long will be again, however short it looks between two arrivals.
_MEMORY = 0.01
_PATIENT = 1.0  # Seconds of budget that outlast such a burst.
_SHORTEST_FULL = 6
_MOST_LAG = 0.2  # Of a budget.


class _Entry(NamedTuple):
    priority: float
    least_seconds: float
    job: Job

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(budget.priority(job), budget.least_seconds(job), job)


class Scheduler:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "widerank")
        self._lock = threading.Lock()
        self._waiting: list[_Entry] = []
        self._full_at = math.inf
        self._refused_at = self._cut_at = -math.inf
        self._busy = 0
        self._call_soon: Callable[[Callable[[], None]], object] | None = None

    def take_turns_with(self, call_soon: Callable[[Callable[[], None]], object]) -> None:
        """With one thread, run short jobs between the callbacks of the loop that submits them.

        On one core a thread adds no parallelism, and switching to it adds a quarter to such a job.
        """
        if self.threads == 1:
            self._call_soon = call_soon

    @property
    def idle(self) -> bool:
        return not self._busy

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def is_brief(self, job: Job) -> bool:
        """Whether the caller had better `run` the job than `submit` it."""
        # A caller that is falling behind must queue, for only queued work is planned together.
        behind = self._waiting or perf_counter() - job.arrival > _MOST_LAG * job.budget
        return job.size <= job.costs.brief and not behind and not job.bulky

    def run(self, job: Job) -> None:
        """Finish a job, or raise its error. Other threads help only with a long one."""
        if self.threads == 1 or job.size <= job.costs.brief:
            while self._turn(job, shared=False):
                pass
        else:
            done = threading.Event()
            job.on_done = lambda _: done.set()
            if not self._start_here(job):
                self.submit(job)
            done.wait()
        if job.error:
            raise job.error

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
        entry = _Entry.of(job)
        with self._lock:
            if self._waiting:
                self._admit(entry)
            job.behind_others = self._busy == self.threads
            self._enqueue(entry)

    def check_room(self) -> None:
        """Raise if the queue is as long as when it last refused: shedding then costs no parse."""
        if len(self._waiting) >= self._full_at:
            self._refuse()

    def _admit(self, new: _Entry) -> None:
        ahead = sum(each.least_seconds for each in self._waiting if each.priority <= new.priority)
        time_left = budget.time_left(new.job, perf_counter())
        late = ahead and ahead / self.threads + new.least_seconds > time_left
        candidates = sum(each.job.size for each in self._waiting)
        if late or len(self._waiting) >= MAX_WAITING or candidates > MAX_WAITING_CANDIDATES:
            # Patient work at the back of the queue says nothing about room for an urgent job.
            if late and self._waiting[-1].priority <= new.priority:
                self._full_at = max(_SHORTEST_FULL, len(self._waiting))
            self._refuse()

    def _refuse(self) -> NoReturn:
        if len(self._waiting) >= _SHORTEST_FULL:
            self._refused_at = perf_counter()
        raise OverloadedError("there is more work waiting than fits the budget; retry later")

    def _enqueue(self, entry: _Entry) -> None:
        insort(self._waiting, entry, key=itemgetter(0))
        self._wake()

    def _wake(self) -> None:
        if self._busy < self.threads:
            self._busy += 1
            if self._call_soon:
                self._call_soon(self._work_in_turns)
            else:
                self._pool.submit(self._work)

    def _work(self) -> None:
        while self._next_turn():
            pass

    def _work_in_turns(self) -> None:
        if any(job.bulky or budget.whole_seconds(job) > _TURN for *_, job in self._waiting[:1]):
            self._pool.submit(self._work)
        elif self._next_turn() and self._call_soon:
            self._call_soon(self._work_in_turns)

    def _next_turn(self) -> bool:
        """False if nothing is waiting, and the calling worker has stopped."""
        with self._lock:
            if not self._waiting:
                self._busy -= 1
                return False
            job = self._waiting.pop(0).job
            self._full_at = math.inf
        if job.behind_others and not job.encoded and perf_counter() > job.deadline:
            job.error = OverloadedError("the budget ran out behind other work; retry later")
        self._turn(job, shared=True)
        return True

    def _turn(self, job: Job, shared: bool) -> bool:
        """Do a job's next piece of work, and say whether there is more.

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
                self._enqueue(_Entry.of(job))
        try:
            if count:
                job.score(places)
        except Exception as error:
            job.error = error
        with self._lock:
            job.running -= 1
            last = not job.running and not job.open
        if last:
            self._finish(job)
        return more

    def _plan(self, job: Job, shared: bool) -> tuple[int, bool]:
        """How many candidates to score in this turn, and whether another turn should follow."""
        if not job.encoded:
            job.encode()
        rest = job.size - job.claimed
        if not rest:
            return 0, False
        threads = self.threads if shared else 1
        now = perf_counter()
        waiting = [entry.job for entry in self._waiting]
        if waiting and now < self._refused_at + _MEMORY and job.budget < _PATIENT:
            count = budget.least(job)
        else:
            count = budget.affordable(job, waiting, now, threads, now < self._cut_at + _MEMORY)
        if waiting and count < rest:
            self._cut_at = now
        turn = max(budget.least_depth(job), job.costs.model.rows_in(_TURN))
        # A long job that may yet be cut short starts with its best candidates.
        at_risk = rest > turn and 2 * budget.model_seconds(job) > budget.time_left(job, now)
        if not job.shortlisted and (count < rest or at_risk):
            job.shortlist()
        helpers = threads - self._busy if shared else 0
        if helpers and job.costs.model.of(count) > BRIEF_SECONDS:
            turn = min(turn, math.ceil(count / (helpers + 1)))
        if count > turn:
            return math.ceil(count / math.ceil(count / turn)), True
        # With nobody waiting the plan is made again, in case the estimate was too gloomy.
        return count, 0 < count < rest and not self._waiting

    def _finish(self, job: Job) -> None:
        try:
            if not job.error and not job.abandoned:
                job.answer()
        except Exception as error:
            job.error = error
        if job.on_done:
            job.on_done(job)
            job.on_done = None
