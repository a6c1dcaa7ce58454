"""What a job still needs, at each depth that it may be given."""

from typing import NamedTuple, Self

from widerank.scheduling.job import Job, Stage

LEAST_DEPTH = 32
"""The first pass only finds the good candidates, so a few get the full model if they can."""

_LONGEST_HEAD_START = 0.1


class CostEstimate(NamedTuple):
    """Estimates in seconds, made once for each wait, since every turn reads the whole queue's."""

    priority: float
    """Earliest deadline first, but a small job goes ahead of a large one that came just before."""
    fixed: float
    """Encoding and the answer."""
    model: float
    """The full model, on every candidate that is left."""
    first_pass: float
    least: float
    """The quickest way to an answer, `fixed` included."""
    job: Job

    @classmethod
    def of(cls, job: Job) -> Self:
        costs, rest = job.costs, job.size - job.claimed
        assembled = job.stage >= Stage.ASSEMBLED
        encode = 0 if assembled else max(0, costs.encode.of(job.size) - job.timings.encode)
        fixed = encode + costs.answer.of(job.size)
        model = costs.model.of(rest)
        first_pass = 0 if job.stage is Stage.PAST_FIRST_PASS else costs.first_pass.of(rest)
        work = job.timings.encode + costs.model.of(job.size)
        head_start = min(job.budget, _LONGEST_HEAD_START) - 10 * work
        least = fixed + (model if _is_small(job) else first_pass)
        return cls(job.deadline - max(0.0, head_start), fixed, model, first_pass, least, job)


def fewest(job: Job, depth: int = LEAST_DEPTH) -> int:
    """How many more candidates to score, for a job that is cut to `depth`."""
    rest = job.size - job.claimed
    if _is_small(job):
        return rest
    return min(rest, max(0, depth - job.claimed) if job.stage is Stage.PAST_FIRST_PASS else depth)


def _is_small(job: Job) -> bool:
    """Whether scoring it all costs less than merely starting the first pass and scoring a few."""
    model, rest = job.costs.model, job.size - job.claimed
    return job.stage is not Stage.PAST_FIRST_PASS and model.rate * (
        rest - LEAST_DEPTH
    ) <= job.costs.first_pass.of(0)
