"""Which signals a version has, and the features that they are to its model."""

import msgspec
import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import SIGNAL_PREFIX, Feature, Floats, Kind, Side, Spec
from widerank.features.vocabulary import token_hash

LAG, HOUR, WEEKDAY, POSITIVES, SKIPS = (
    SIGNAL_PREFIX + name for name in ("lag", "hour", "weekday", "positives", "skips")
)

Counter = tuple[str, ...]
"""The features by whose values a counter counts: `("item_id",)`, or `("user_id", "brand")`."""


def counter_name(counter: Counter) -> str:
    return SIGNAL_PREFIX + "*".join(counter)


def counter_salt(counter: Counter) -> np.uint64:
    """Added to each of the counter's keys, since all counters share one table."""
    return np.uint64(token_hash(counter_name(counter)))


class Definition(msgspec.Struct, frozen=True, kw_only=True):
    """Durations are in seconds."""

    counters: tuple[Counter, ...]
    half_lives: tuple[float, ...]
    rates: tuple[float, ...]
    """For each head, the log's share of positives, towards which a key's own rate is smoothed."""
    counts_shown: bool = True
    """False if the log had only positives."""
    history: int = 0
    """How many of a user's latest positives, and of their latest impressions, are kept."""
    cycles: tuple[str, ...] = ()
    """Of HOUR and WEEKDAY."""
    horizon: float
    """An age, a lag or a time since the last event is cut at this, since training saw no more."""
    origin: float
    """In Unix time. Stored times count from it, which leaves float32 precise enough."""

    @property
    def counter_width(self) -> int:
        """A volume and a rate for each head, at each half-life; then a recency and an age."""
        return len(self.half_lives) * (1 + len(self.rates)) + 2

    def counts(self, labels: Array) -> Floats:
        """A log's rows as events, from their labels, [rows, heads]. A row of NaN is no event."""
        shown = ~np.isnan(labels).all(1) & self.counts_shown
        return np.vstack([shown, (labels > 0).T], dtype=np.float32)

    def features(self, spec: Spec) -> tuple[Feature, ...]:
        """The user's signals change with each request, so they are on the impression's side."""
        features = [Feature(LAG, Kind.SIGNAL, Side.IMPRESSION)]
        features += [Feature(name, Kind.SIGNAL, Side.IMPRESSION, 4) for name in self.cycles]
        for counter in self.counters:
            side = Side.IMPRESSION if counter == (spec.user_id,) else Side.PAIR
            features.append(Feature(counter_name(counter), Kind.SIGNAL, side, self.counter_width))
        if self.history:
            for name in (POSITIVES, SKIPS) if self.counts_shown else (POSITIVES,):
                features.append(
                    Feature(name, Kind.SEQUENCE, Side.IMPRESSION, self.history, of=spec.item_id)
                )
        return tuple(features)

    def in_words(self, name: str) -> str:
        """What one of `features` says."""
        fixed = {
            LAG: "how long ago feedback last came",
            HOUR: "the time of day",
            WEEKDAY: "the day of the week",
            POSITIVES: f"the user's latest {self.history} positives",
            SKIPS: f"what the user skipped in their latest {self.history} impressions",
        }
        counted = "impressions and positive rate" if self.counts_shown else "positives"
        keys = name.removeprefix(SIGNAL_PREFIX).replace("*", " × ")
        return fixed.get(name) or f"recent {counted} by {keys}, and when first and last seen"
