"""Shares out time: how much of the full model each job gets, and which jobs get no answer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from widerank.scheduling.costs import Cost
from widerank.scheduling.estimates import CostEstimate, fewest
from widerank.scheduling.job import Job, Stage


class _Aims(NamedTuple):
    """The shares of its budget by which the last waiting job should end."""

    sharing: float
    """When the time is shared out."""
    first_pass_alone: float
    """If even the quickest answers take longer, nobody gets more than those."""


_USABLE = 0.9  # Of a budget; the rest is for sending the answer.
_IN_A_BURST = _Aims(0.6, 0.8)
# Planning lasting overload to the limit would leave no room for the next burst.
_IN_OVERLOAD = _Aims(0.25, 0.3)
_LONGEST_BURST = 0.03  # Seconds.

# A queue that has just been long will be again, however short it looks between two arrivals.
_MEMORY = 0.02

_LONGEST_PAUSE = 0.1
_SHORT_QUEUE = 0.3  # Of a budget.


def time_left(job: Job, now: float, share: float = _USABLE) -> float:
    return job.caller.arrival + share * job.budget - now


class Budget:
    def __init__(self) -> None:
        self.gap = Cost(5e-5, 1)
        """From one turn to the next, while jobs wait: the time that goes to their sockets."""
        self._cut_since = self._cut_at = -math.inf

    def admits(
        self, new: CostEstimate, waiting: Sequence[CostEstimate], now: float, threads: int
    ) -> bool:
        """Whether a job can have even its quickest answer, behind the work that goes first."""
        ahead = self._least([each for each in waiting if each.priority <= new.priority]) / threads
        in_time = not ahead or ahead + new.least <= time_left(new.job, now)
        return in_time or _only_paused(new.job, ahead + new.least, now)

    def expired(
        self,
        first: CostEstimate,
        waiting: Sequence[CostEstimate],
        now: float,
        threads: int,
        queued: bool,
    ) -> bool:
        """Whether to drop the job whose turn it is: it is late, and in the way or kept waiting."""
        job = first.job
        in_the_way = job.midway and bool(waiting)
        kept_waiting = queued and job.stage is Stage.NEW
        if now <= job.deadline or not (in_the_way or kept_waiting):
            return False
        return not _only_paused(job, self._least([first, *waiting]) / threads, now)

    def depth(self, job: Job, waiting: Sequence[CostEstimate], now: float, threads: int) -> int:
        """How many more of an encoded job's candidates should get the full model.

        All of them, if it and every waiting job can finish in time; with time to spare, under
        lasting overload. Otherwise the time is shared evenly, so that a burst lowers
        everyone's depth a little and small jobs are not cut at all. None, if the first pass alone
        can barely keep up.
        """
        own, horizon = CostEstimate.of(job), job.deadline + job.budget
        seconds = (time_left(job, now) - own.fixed) * threads
        jobs = [own, *(other for other in waiting if other.job.deadline <= horizon)]
        if now > self._cut_at + _MEMORY:
            self._cut_since = now
        overloaded = now > self._cut_since + _LONGEST_BURST
        if len(jobs) > 1 and (overloaded or not self._all_fit(jobs, now, threads)):
            aims = _IN_OVERLOAD if overloaded else _IN_A_BURST
            last = max((each.job for each in jobs), key=lambda other: other.deadline)
            if self._least(jobs) > time_left(last, now, aims.first_pass_alone) * threads:
                self._cut_at = now
                return fewest(job, 0)
            pool = time_left(last, now, aims.sharing) * threads
            seconds = min(seconds, self._even_share(jobs, pool) - job.timings.model)
            if seconds < own.model:
                self._cut_at = now
        rest = job.size - job.claimed
        if seconds >= own.model:
            return rest
        return min(rest, max(fewest(job), job.costs.model.rows_in(seconds - own.first_pass)))

    def _least(self, jobs: Sequence[CostEstimate]) -> float:
        return sum(each.least for each in jobs) + len(jobs) * self.gap.rate

    def _all_fit(self, jobs: Sequence[CostEstimate], now: float, threads: int) -> bool:
        work = 0.0
        for each in jobs:
            work += each.fixed + each.model
            if work > time_left(each.job, now) * threads:
                return False
            work += self.gap.rate
        return True

    def _even_share(self, jobs: Sequence[CostEstimate], pool: float) -> float:
        """The most time that each may have for scoring, with what small jobs leave going to
        large ones."""
        pool += sum(each.job.timings.model - each.fixed - self.gap.rate for each in jobs)
        wants = sorted(each.job.timings.model + each.model for each in jobs)
        for served, want in enumerate(wants):
            share = pool / (len(wants) - served)
            if want > share:
                return share - jobs[0].job.timings.first_pass
            pool -= want
        return math.inf


def _only_paused(job: Job, work: float, now: float) -> bool:
    """Whether a job is late because the host stood still for a moment, and not through load.

    Refusing it would be as late as answering it, and would make room that nobody needs.
    """
    return work < _SHORT_QUEUE * job.budget and now < job.deadline + _LONGEST_PAUSE
