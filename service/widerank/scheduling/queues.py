"""A queue for each model, and whose turn is next."""

from dataclasses import dataclass, field
from operator import attrgetter

from widerank.scheduling.budget import Budget
from widerank.scheduling.estimates import CostEstimate

_MOST_CREDIT = 0.01
"""Seconds of work that a model may save up while it is idle. They let a quiet model go first,
and are too few for it to hold up a busy one for long."""


@dataclass(slots=True)
class Queue:
    """One model's waiting jobs. It admits, cuts and sheds them by itself, so that one model's
    overload is not another's. Other models' turns count as part of its `Budget.gap`."""

    waiting: list[CostEstimate] = field(default_factory=list)
    budget: Budget = field(default_factory=Budget)
    served: float = 0.0
    """Seconds of turns that it has had, or has forfeited by being idle."""
    turn_ended: float | None = None
    """When its last turn ended, if it has had a job waiting ever since."""


class FairQueues:
    """Models that have work get equal time. What one does not use goes to the others."""

    def __init__(self, models: int) -> None:
        self.all = [Queue() for _ in range(models)]
        self._clock = 0.0

    def next(self) -> Queue | None:
        """Of the queues that have a job, the one that has had the least time."""
        busy = []
        for queue in self.all:
            if queue.waiting:
                queue.served = max(queue.served, self._clock - _MOST_CREDIT)
                busy.append(queue)
            else:
                queue.turn_ended = None
        if not busy:
            return None
        first = min(busy, key=attrgetter("served"))
        self._clock = max(self._clock, first.served)
        return first

    def is_owed_a_turn(self, queue: Queue) -> bool:
        """Whether an empty queue has had less time than every busy one, if there are any."""
        queue.served = max(queue.served, self._clock - _MOST_CREDIT)
        busy = [other.served for other in self.all if other.waiting]
        return bool(busy) and queue.served < min(busy)

    def rivals(self, queue: Queue) -> int:
        """How many other models have a job waiting."""
        return sum([1 for other in self.all if other.waiting and other is not queue])
