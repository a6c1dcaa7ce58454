"""Shares out time: how much of the full model each job gets, and which jobs get no answer."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter

from widerank.scheduling.costs import Cost
from widerank.scheduling.estimates import CostEstimate, least_depth
from widerank.scheduling.job import Job

_USABLE = 0.9
"""The share of a budget in which a job should end. The rest is for sending the answer."""
_USABLE_IN_OVERLOAD = 0.3
"""The same while jobs are being cut. A queue planned to the limit has no room for a burst."""
_LONGEST_PAUSE = 0.1  # Seconds.

_DEADLINE: Callable[[CostEstimate], float] = attrgetter("deadline")
_LEAST: Callable[[CostEstimate], float] = attrgetter("least")


def time_left(job: Job, now: float, share: float = _USABLE) -> float:
    return job.caller.arrival + share * job.budget - now


class Budget:
    """Decides for one job at a time. `waiting` is the rest of the queue, in its order."""

    def __init__(self) -> None:
        self.gap = Cost(5e-5, 1)
        """The time between two turns while jobs wait, which the loop spends on sockets."""
        self._cut_at = self._refused_at = self._full_until = -math.inf
        self._full_length = 0

    def is_full(self, length: int, now: float) -> bool:
        """Whether a queue of this length was too long for a job, less than its budget ago."""
        return length >= self._full_length and now < self._full_until

    def admits(self, new: CostEstimate, waiting: Sequence[CostEstimate], now: float) -> bool:
        """Whether a job can have its quickest answer, behind the work that goes first."""
        job = new.job
        # A job that cannot end in time takes none, since it is dropped when its turn comes.
        ahead = [
            other
            for other in waiting
            if other.priority <= new.priority and now + other.least <= other.deadline
        ]
        wait = self._least(ahead)
        work = wait + new.least
        if not ahead or work <= time_left(job, now) or self._only_paused(job, work, now):
            return True
        self._refused_at = now
        # Mark the queue as full only if the wait was the cause. A job that is itself too large, or
        # that came late, does not show that the next one would be refused too.
        if wait > job.budget / 2:
            self._full_length, self._full_until = len(waiting), now + job.budget
        return False

    def expired(self, first: CostEstimate, waiting: Sequence[CostEstimate], now: float) -> bool:
        """Whether to drop the job whose turn it is.

        A job that is late with the worker to itself is not dropped, since that would help nobody.
        """
        job = first.job
        if now + first.least <= job.deadline or not (waiting or job.caller.kept_waiting):
            return False
        if self._only_paused(job, self._least(waiting), now):
            return False
        self._refused_at = now
        return True

    def depth(
        self, job: Job, waiting: Sequence[CostEstimate], now: float, threads: int, rivals: int = 0
    ) -> int:
        """How many more of an assembled job's candidates should get the full model.

        All of them, if it and every waiting job can end in time. Otherwise the time is shared
        evenly, so that each large job loses a little and small ones nothing. It is 0 if the first
        pass alone can barely keep up. `rivals` counts the other models that have jobs waiting,
        each of which gets as much time as this one.
        """
        estimate = CostEstimate.of(job, threads)
        seconds = time_left(job, now) / (1 + rivals) - estimate.fixed
        horizon = job.deadline + job.budget
        jobs = [estimate, *(other for other in waiting if other.deadline <= horizon)]
        # Overload lasts for a budget after the last cut, since the queue can be short for a moment.
        if len(jobs) > 1 and (now < self._cut_at + job.budget or not self._all_fit(jobs, now)):
            last = max(jobs, key=_DEADLINE).job
            pool = time_left(last, now, _USABLE_IN_OVERLOAD)
            if self._least(jobs) > pool:
                self._cut_at = now
                return least_depth(job, first_pass_alone=True)
            seconds = min(seconds, self._even_share(jobs, pool))
            if seconds < estimate.model:
                self._cut_at = now
        if seconds >= estimate.model:
            return job.unclaimed
        affordable = job.costs.model.rows_in((seconds - estimate.first_pass) * threads)
        return min(job.unclaimed, max(least_depth(job), affordable))

    def _least(self, jobs: Sequence[CostEstimate]) -> float:
        return sum(map(_LEAST, jobs)) + len(jobs) * self.gap.rate

    def _all_fit(self, jobs: Sequence[CostEstimate], now: float) -> bool:
        work = 0.0
        for estimate in jobs:
            work += estimate.fixed + estimate.model
            if work > time_left(estimate.job, now):
                return False
            work += self.gap.rate
        return True

    def _even_share(self, jobs: Sequence[CostEstimate], pool: float) -> float:
        """The first job's share of `pool` for scoring. What small jobs leave goes to large ones."""
        pool -= sum([estimate.fixed for estimate in jobs]) + len(jobs) * self.gap.rate
        wants = sorted([estimate.model for estimate in jobs])
        for served, want in enumerate(wants):
            share = pool / (len(wants) - served)
            if want > share:
                return share - jobs[0].job.timings.model
            pool -= want
        return math.inf

    def _only_paused(self, job: Job, work: float, now: float) -> bool:
        """Whether a job is late because the host stood still for a moment, and not through load.

        Refusing it would be as late as answering it, and would make room that nobody needs.
        """
        return (
            work < _USABLE_IN_OVERLOAD * job.budget
            and now < job.deadline + _LONGEST_PAUSE
            and now > self._refused_at + _LONGEST_PAUSE
        )
