"""Which impressions a command takes, and the options that say so."""

import math
from dataclasses import dataclass
from typing import Self

from widerank_export.formats.durations import duration, moment


@dataclass(frozen=True)
class Period:
    """In seconds."""

    window: float
    since: float
    until: float | None
    """Feedback is complete up to then. None means up to the last that the logs hold."""

    @classmethod
    def of(cls, window: str, since: str | None, until: str | None) -> Self:
        first = moment(since, "--since") if since else -math.inf
        last = moment(until, "--until") if until else None
        return cls(duration(window, "--window"), first, last)
