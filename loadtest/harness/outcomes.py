"""What became of each request of an open-loop run."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from loadtest.harness.answers import Answer

NO_ANSWER = 0
_WHOLE = re.compile(rb'"degraded": ?(\[\]|"")')


class Summary(msgspec.Struct, frozen=True):
    """Shares are of all requests. Times are of ranked answers, since a quick 503 flatters them."""

    requests: int
    ranked: float
    degraded: float
    shed: float
    failed: float
    """No answer, or any status but 200 and 503."""
    p50_ms: float | None
    p99_ms: float | None
    lateness_p99_ms: float | None
    """How late the generator itself was. It is part of every latency."""


@dataclass(frozen=True)
class Outcomes:
    """Arrays with an entry for each request, in the order due. Times are in seconds."""

    due: NDArray[np.float64]
    body: NDArray[np.intp]
    """Which of the bodies was sent."""
    lateness: NDArray[np.float64]
    latency: NDArray[np.float64]
    """From due to answered; infinite with NO_ANSWER."""
    status: NDArray[np.int16]
    content: NDArray[np.object_]

    @classmethod
    def pending(cls, due: NDArray[np.float64], bodies: int) -> Self:
        count = len(due)
        times = np.zeros(count), np.full(count, np.inf)
        status = np.full(count, NO_ANSWER, np.int16)
        return cls(due, np.arange(count) % bodies, *times, status, np.full(count, None))

    def between(self, start: float, end: float = np.inf) -> Self:
        """The requests that were due in this time."""
        return self.only(slice(*self.due.searchsorted([start, end])))

    def only(self, part: slice | NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[part] for field in fields(self)))

    def answer(self, request: int) -> Answer:
        return Answer.of(self.content[request])

    @property
    def ranked(self) -> NDArray[np.bool_]:
        return self.status == 200

    @cached_property
    def degraded(self) -> NDArray[np.bool_]:
        degraded = self.ranked
        degraded[degraded] = [not _WHOLE.search(content) for content in self.content[degraded]]
        return degraded

    def within(self, milliseconds: float) -> NDArray[np.bool_]:
        """Which requests had a ranked answer in this time."""
        return self.ranked & (self.latency * 1000 <= milliseconds)

    def summary(self) -> Summary:
        latency, shed = self.latency[self.ranked], self.status == 503
        return Summary(
            len(self.due),
            *map(share, (self.ranked, self.degraded, shed, ~self.ranked & ~shed)),
            _percentile_ms(latency, 50),
            _percentile_ms(latency, 99),
            _percentile_ms(self.lateness, 99),
        )


def share(flags: NDArray[np.bool_]) -> float:
    return int(np.count_nonzero(flags)) / max(1, len(flags))


def _percentile_ms(seconds: NDArray[np.float64], percentile: float) -> float | None:
    if not len(seconds):
        return None
    return 1000 * float(np.percentile(seconds, percentile, method="higher"))
