"""One version's signals under live feedback: its stored state, plus the events since."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import groupby

import numpy as np

from widerank.features.contract import Array
from widerank.features.forgotten import NOBODY, Forgotten
from widerank.signals.admission import PERIOD, Admission
from widerank.signals.balance import Balance, Imbalance
from widerank.signals.event_log import EVENT, FIRST_HEAD, IMPLIED_SHOWN, Batch, head_numbers
from widerank.signals.keyed_rows import Keys
from widerank.signals.state import Events, State
from widerank.signals.subjects import Subjects

_STOPPED_SECONDS = 900
_LATE_SECONDS = 600
_BURST_EVENTS = 50  # Over the caps, before it is worth telling anybody.


class Problem(StrEnum):
    ABSENT = "absent"
    STOPPED = "stopped"
    LATE = "late"
    ONE_SIDED = "one_sided"
    BURST = "burst"
    UNSHARED = "unshared"


class LiveState:
    """One thread adds batches, in the log's order, while others read."""

    def __init__(
        self, stored: State, heads: Sequence[str], subjects: Callable[[Keys, Keys], Subjects]
    ) -> None:
        """`subjects` takes the keys of users and of items."""
        self._stored = self._state = stored
        self._forgotten = NOBODY
        self._heads = heads[: len(stored.definition.rates)]
        self._subjects = subjects
        self._admission = Admission()
        self._balance = Balance(stored.definition.rates)
        self._imbalance: Imbalance | None = None
        self._received = self._happened = 0.0  # The latest of each.
        self._capped, self._capped_at = 0, 0.0
        self.events = 0
        """How many have been counted."""

    @property
    def state(self) -> State:
        """What requests should read. One-sided events are counted all the same, since their
        other side may be on its way."""
        return self._stored if self._imbalance else self._state

    def forget(self, forgotten: Forgotten) -> None:
        """Drop these users' signals, and from now on count their events as nobody's.

        The stored state is part of its version, and is replaced with it.
        """
        if forgotten is not self._forgotten and self._state is not self._stored:
            self._state.forget(forgotten)
        self._forgotten = forgotten

    def add(self, batches: Sequence[Batch]) -> None:
        for names, group in groupby(batches, lambda batch: batch.heads):
            alike = list(group)
            events = np.frombuffer(b"".join(batch.events for batch in alike), EVENT)
            sizes = [len(batch.events) // EVENT.itemsize for batch in alike]
            received = np.repeat([batch.received for batch in alike], sizes)
            self._received = received.max(initial=self._received)
            self._happened = events["time"].max(initial=self._happened)
            kinds = self._kinds(names)[events["kind"]]
            # The stored state has every event up to its end already.
            wanted = (kinds >= 0) & (events["time"] > self._stored.end)
            if wanted.any():
                self._admit(events[wanted], kinds[wanted], received[wanted])

    def problems(self, now: float) -> dict[Problem, str]:
        if not self._received:
            return {Problem.ABSENT: "no feedback with a `user` has come; send it to /v1/feedback"}
        found = {}
        if (silence := now - self._received) > max(_STOPPED_SECONDS, 2 * self._balance.pause):
            found[Problem.STOPPED] = f"no feedback has come for {_in_words(silence)}"
        if self._happened <= self._stored.end:
            found[Problem.LATE] = (
                "all feedback is older than the end of the version's log, so none counts; "
                "check its `time`, and the time zone of the log"
            )
        elif (delay := self._received - self._happened) > _LATE_SECONDS:
            found[Problem.LATE] = f"the latest event was {_in_words(delay)} old when it came"
        if imbalance := self._imbalance:
            head = self._heads[imbalance.head]
            found[Problem.ONE_SIDED] = (
                f"{imbalance.shown:,} `shown` and {imbalance.positives:,} `{head}` events in "
                f"{_in_words(60 * imbalance.minutes)}, so no feedback is used; send every "
                f"`{'shown' if imbalance.lacks_shown else head}` too"
            )
        if self._capped >= _BURST_EVENTS and now - self._capped_at < PERIOD:
            found[Problem.BURST] = f"{self._capped:,} events were over the limits for one user"
        return found

    def _kinds(self, names: Sequence[str]) -> Array:
        """By a batch's kind of event, its row in `Events.counts`, or -1."""
        kinds = np.full(256, -1)
        kinds[:FIRST_HEAD] = 0 if self._stored.definition.counts_shown else -1
        for kind, number in enumerate(head_numbers(names, self._heads), FIRST_HEAD):
            kinds[kind] = 1 + number if number >= 0 else -1
        return kinds

    def _admit(self, events: Array, kinds: Array, received: Array) -> None:
        admitted, capped = self._admission.check(events, kinds)
        if capped:
            recent = self._capped if received[-1] - self._capped_at < PERIOD else 0
            self._capped, self._capped_at = recent + capped, received[-1]
        if admitted.any():
            self._count(events[admitted], kinds[admitted], received[admitted])

    def _count(self, events: Array, kinds: Array, received: Array) -> None:
        # Until the first event, workers share the stored state's memory.
        if (state := self._state) is self._stored:
            state = state.copy()
            state.forget(self._forgotten)
        definition, times = state.definition, events["time"]
        counts = (kinds == np.arange(1 + len(self._heads))[:, None]).astype(np.float32)
        before = state.clock
        users = events["user"] * ~self._forgotten.among(events["user"])
        state.add(Events(times, self._subjects(users, events["item"]), counts))
        # By the events' clock, so that all workers drop the same keys at the same point.
        period = max(definition.half_lives)
        if max(state.clock, 0) // period > max(before, 0) // period:
            state.expire()
        if definition.counts_shown:
            reported = counts * (events["kind"] != IMPLIED_SHOWN)
            self._imbalance = self._balance.add(times, received, reported, state.clock)
        self._state = state
        self.events += len(events)


def _in_words(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds / 60:.0f} minutes"
