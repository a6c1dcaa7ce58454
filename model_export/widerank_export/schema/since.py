"""Which rows `--since` keeps. A duration counts back from the log's latest row, and not from now,
so that a log gives the same model on whatever day it is trained."""

import math
import time
from collections.abc import Iterable

from widerank_export.formats.cells import Doubles
from widerank_export.formats.durations import is_duration, moment

_DAY = 86_400


def first_kept(since: str, times: Iterable[Doubles]) -> float:
    """The earliest time to keep. In a log of whole dates, `7d` keeps seven of them."""
    if not is_duration(since):
        return moment(since, "--since")
    # A row from a device whose clock is years ahead must not push out all the others.
    tomorrow = time.time() + _DAY
    latest = latest_past = -math.inf
    for batch in times:
        latest = max(latest, batch.max(initial=-math.inf))
        latest_past = max(latest_past, batch[batch <= tomorrow].max(initial=-math.inf))
    end = latest_past if math.isfinite(latest_past) else latest
    return math.nextafter(moment(since, "--since", end), math.inf)
