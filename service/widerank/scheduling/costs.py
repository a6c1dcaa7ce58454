"""What work costs on this host at this moment, learnt from the work itself."""

from dataclasses import dataclass

_LEARNING_RATE = 0.05
_MOST_SURPRISE = 3.0  # One stall must not make the next hundred requests look unaffordable.
_MOST_OVERHEAD = 1000  # Rows. Noise can make two measurements equal, as if rows were free.
_LEAST_OVERHEAD = 1.0  # `learn` divides by the cost, and a request may have no candidates.


@dataclass(slots=True)
class Cost:
    """Seconds for n rows: `rate * (overhead + n)`."""

    rate: float = 1e-6
    overhead: float = 50.0

    @classmethod
    def through(cls, few: tuple[int, float], many: tuple[int, float]) -> "Cost":
        """The line through two measurements of (rows, seconds)."""
        slope = (many[1] - few[1]) / (many[0] - few[0])
        rate = max(slope, many[1] / (many[0] + _MOST_OVERHEAD))
        return cls(rate, max(_LEAST_OVERHEAD, many[1] / rate - many[0]))

    def of(self, rows: int) -> float:
        return self.rate * (self.overhead + rows)

    def rows_in(self, seconds: float) -> int:
        return int(min(seconds / self.rate - self.overhead, 1e9))

    def learn(self, rows: int, seconds: float) -> None:
        surprise = min(seconds / self.of(rows), _MOST_SURPRISE)
        self.rate *= 1 + _LEARNING_RATE * (surprise - 1)


@dataclass(slots=True)
class Costs:
    """Each step of a job, by its number of candidates."""

    encode: Cost
    first_pass: Cost
    model: Cost
    answer: Cost
