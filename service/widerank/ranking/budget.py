"""How much of the full model a job can have, given the time left and the work waiting."""

import math
from collections.abc import Sequence

from widerank.ranking.job import Job

# The share of a budget by which scoring must end; the rest is for sending the answer.
_USABLE = 0.9
# Under overload, the waiting work is planned to end by this share of its budget. Planning to the
# limit would keep the queue so long that the next burst made everyone late.
_USABLE_UNDER_LOAD = 0.5
_LEAST_DEPTH = 32
_LONGEST_HEAD_START = 0.1


def least_depth(job: Job) -> int:
    """The first pass only finds the good candidates, so a few always get the full model."""
    return min(job.size, _LEAST_DEPTH)


def fixed_seconds(job: Job) -> float:
    """What a job still needs besides the first pass and the full model."""
    return job.costs.answer.of(job.size) + (0 if job.encoded else job.costs.encode.of(job.size))


def model_seconds(job: Job) -> float:
    return job.costs.model.of(job.size - job.claimed)


def whole_seconds(job: Job) -> float:
    return fixed_seconds(job) + model_seconds(job)


def least_seconds(job: Job) -> float:
    """The quickest way to an answer."""
    shortcut = job.costs.model.of(max(0, least_depth(job) - job.claimed))
    if not job.shortlisted:
        shortcut += job.costs.first_pass.of(job.size)
    return fixed_seconds(job) + min(shortcut, model_seconds(job))


def priority(job: Job) -> float:
    """Earliest deadline first, but a small job goes ahead of a large one that came just before."""
    head_start = min(job.budget, _LONGEST_HEAD_START) - 10 * job.costs.model.of(job.size)
    return job.deadline - max(0.0, head_start)


def time_left(job: Job, now: float, share: float = _USABLE) -> float:
    return job.arrival + share * job.budget - now


def affordable(
    job: Job, waiting: Sequence[Job], now: float, threads: int, pressed: bool = False
) -> int:
    """How many more of an encoded job's candidates should get the full model.

    All of them, if it and every waiting job can finish in time; with time to spare, if the server
    has just been `pressed`. Otherwise the time is shared evenly, so that a burst lowers everyone's
    depth a little and small jobs are not cut at all.
    """
    seconds = (time_left(job, now) - fixed_seconds(job)) * threads
    rivals = [other for other in waiting if other.deadline <= job.deadline + job.budget]
    if rivals and (pressed or not _all_fit([job, *rivals], now, threads)):
        seconds = min(seconds, _even_share([job, *rivals], now, threads) - job.model_seconds)
    rest = job.size - job.claimed
    if seconds >= model_seconds(job):
        return rest
    if not job.shortlisted:
        seconds -= job.costs.first_pass.of(rest)
    return min(rest, max(least(job), job.costs.model.rows_in(seconds)))


def least(job: Job) -> int:
    """The fewest more candidates to score."""
    if job.shortlisted:
        return max(0, least_depth(job) - job.claimed)
    rest = job.size - job.claimed
    shortcut = job.costs.first_pass.of(0) + job.costs.model.of(least_depth(job))
    # A small job costs less than merely starting the first pass.
    return rest if model_seconds(job) <= shortcut else min(rest, least_depth(job))


def _all_fit(jobs: Sequence[Job], now: float, threads: int) -> bool:
    work = 0.0
    for job in jobs:
        work += whole_seconds(job)
        if work > time_left(job, now) * threads:
            return False
    return True


def _even_share(jobs: Sequence[Job], now: float, threads: int) -> float:
    """The most model time that each may have, with what small jobs leave going to large ones."""
    pool = max(time_left(job, now, _USABLE_UNDER_LOAD) for job in jobs) * threads
    pool += sum(job.model_seconds - fixed_seconds(job) for job in jobs)
    needs = sorted((job.model_seconds + model_seconds(job), job.size) for job in jobs)
    first_pass = jobs[0].costs.first_pass
    for served, (need, size) in enumerate(needs):
        share = pool / (len(needs) - served)
        if need > share:
            return share - first_pass.of(size) * jobs[0].shortlisted
        pool -= need
    return math.inf
