"""The time that a job still needs, for each depth that it may be given.

A job's depth is how many of its candidates get the full model. A job is cut if that is not all.
"""

from typing import NamedTuple, Self

from widerank.scheduling.job import Job, Stage

LEAST_DEPTH = 32
"""The first pass only finds the good candidates, so a few get the full model if they can."""

_LONGEST_HEAD_START = 0.1  # Seconds by which a small job may go ahead of an earlier deadline.


class CostEstimate(NamedTuple):
    """Estimates in seconds, made once for each wait, since every turn reads the whole queue's."""

    priority: float
    """Earliest deadline first, but a small job goes ahead of a large one that came just before."""
    deadline: float
    fixed: float
    """Encoding and the answer."""
    model: float
    """The full model, on every candidate that is left."""
    first_pass: float
    least: float
    """The quickest way to an answer, `fixed` included."""
    job: Job

    @classmethod
    def of(cls, job: Job, threads: int = 1) -> Self:
        costs = job.costs
        assembled = job.stage >= Stage.ASSEMBLED
        encode = 0 if assembled else max(0, costs.encode.of(job.size) - job.timings.encode)
        fixed = encode + costs.answer.of(job.size)
        model = costs.model.of(job.unclaimed) / threads
        first_pass = 0 if job.stage is Stage.PAST_FIRST_PASS else costs.first_pass.of(job.unclaimed)
        least = fixed
        if (rows := least_depth(job, first_pass_alone=True)) < job.unclaimed:
            least += first_pass
        if rows:
            least += costs.model.of(rows) / threads
        work = job.timings.encode + costs.model.of(job.size)
        head_start = max(0.0, min(job.budget, _LONGEST_HEAD_START) - 10 * work)
        return cls(job.deadline - head_start, job.deadline, fixed, model, first_pass, least, job)


def least_depth(job: Job, first_pass_alone: bool = False) -> int:
    """How many more candidates get the full model when a job is cut as far as it may be.

    With `first_pass_alone` that may be none, but only if the version has a first pass.
    """
    if _is_small(job):
        return job.unclaimed
    if first_pass_alone and job.has_first_pass:
        return 0
    ordered = job.stage is Stage.PAST_FIRST_PASS
    return min(job.unclaimed, max(0, LEAST_DEPTH - job.claimed) if ordered else LEAST_DEPTH)


def _is_small(job: Job) -> bool:
    """Whether scoring it all costs less than merely starting the first pass and scoring a few."""
    saving = job.costs.model.rate * (job.unclaimed - LEAST_DEPTH)
    return job.stage is not Stage.PAST_FIRST_PASS and saving <= job.costs.first_pass.of(0)
