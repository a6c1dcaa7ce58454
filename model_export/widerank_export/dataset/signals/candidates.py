"""The signals that a log allows, and the time scales that suit it."""

import math
from collections.abc import Iterable

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, SIGNAL_PREFIX, Side, fold
from widerank.signals.definition import HOUR, WEEKDAY, Counter, Definition, counter_name
from widerank_export.dataset.examples import Examples
from widerank_export.formats.durations import DAY

HISTORY = SIGNAL_PREFIX + "history"

_HOUR = 3600
_HISTORY_LENGTH = 20
_MOST_CATEGORIES = 3
_LONGEST_HALF_LIFE = 180 * DAY
_LONGEST_MEMORY = 4 * 365 * DAY


def candidates(encoder: Encoder, train: Examples, valid: Examples, added: set[str]) -> Definition:
    """Every signal that is worth trying, and those of `added` too."""
    assert train.times is not None
    assert valid.times is not None
    start, end = float(train.times[0]), float(max(train.times[-1], valid.times[-1]))
    # A few rows with a time of 0 must not make a week's log look decades long.
    span = max(float(train.times[-1] - train.times[len(train) // 100]), 6 * _HOUR)
    sampled = np.diff(train.times[:: len(train) // 100_000 + 1])
    resolution = float(sampled[sampled > 0].min(initial=DAY))
    shortest = min(max(_HOUR, resolution), span / 6)
    longest = min(span, _LONGEST_HALF_LIFE)
    user, categories = encoder.spec.user_id, _categories(encoder)
    tried = categories[:_MOST_CATEGORIES]
    counters = [
        counter
        for counter in _counters(encoder, categories)
        if counter[-1] in tried or counter[-1] not in categories or counter_name(counter) in added
    ]
    # A cycle can be told from a trend only once it has come round a few times.
    cycles = [(HOUR, DAY, resolution < DAY), (WEEKDAY, 7 * DAY, True)]
    return Definition(
        counters=tuple(counters),
        half_lives=tuple(map(round, (shortest, math.sqrt(shortest * longest), longest))),
        rates=positive_shares(train),
        counts_shown=not encoder.spec.negatives,
        history=_HISTORY_LENGTH if user else 0,
        cycles=tuple(
            name for name, period, fine in cycles if name in added or (fine and span > 3 * period)
        ),
        horizon=round(span / 2),
        origin=max(start, end - _LONGEST_MEMORY) - DAY,
    )


def positive_shares(train: Examples) -> tuple[float, ...]:
    """For each head. As in the counters, an unknown outcome is an impression and no positive."""
    shares = (np.mean(train.column(head) > 0) for head in range(len(train.heads)))
    return tuple(float(np.clip(share, 1e-4, 1 - 1e-4)) for share in shares)


def named(encoder: Encoder, names: Iterable[str], setting: str) -> set[str]:
    """The signals that a config's list means, such as `user_id*brand`, `history` or `hour`."""
    known = [*map(counter_name, _counters(encoder, _categories(encoder))), HOUR, WEEKDAY]
    known += [HISTORY] if encoder.spec.user_id else []
    spellings = {_folded(name): name for name in known}
    for name in names:
        if _folded(name) not in spellings:
            raise InputError(
                f"{setting} names {quoted(name)}, which is no signal of this log; "
                f"choose from {', '.join(spellings)}"
            )
    return {spellings[_folded(name)] for name in names}


def _folded(name: str) -> str:
    return "*".join(map(fold, name.removeprefix(SIGNAL_PREFIX).replace("×", "*").split("*")))


def _categories(encoder: Encoder) -> list[str]:
    """The item's categories, those with the most values first."""
    fields = [
        field
        for name, field in encoder.fields.items()
        if field.feature.side is Side.ITEM and name != encoder.spec.item_id
        if field.codec.has_vocabulary and field.codec.size > FIRST_KNOWN + 1
    ]
    return [field.feature.name for field in sorted(fields, key=lambda field: -field.codec.size)]


def _counters(encoder: Encoder, categories: list[str]) -> list[Counter]:
    user, subjects = encoder.spec.user_id, [encoder.spec.item_id or "", *categories]
    counters: list[Counter] = [(name,) for name in subjects]
    return [*counters, (user,), *((user, name) for name in subjects)] if user else counters
