"""How each feature's values were distributed in training, and how far other rows are from that."""

from collections.abc import Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Rows
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Codes

FEWEST_ROWS = 200
"""On fewer, an index would be mostly noise."""

_QUANTILES = 12
_FREQUENT = 1 / _QUANTILES
_BINS = FIRST_KNOWN + 2 * _QUANTILES
_SMOOTHING = 0.5  # In rows of the smaller sample: a bin that is empty by chance stays finite.

Counts = NDArray[np.float64]


class Distribution(msgspec.Struct, frozen=True):
    """A feature's training rows, in a few ranges of codes, however many values it has."""

    starts: tuple[int, ...]
    """The first code of each range but the first. MISSING and UNKNOWN each have their own."""
    counts: tuple[float, ...]


def distributions(encoder: Encoder, rows: Rows) -> dict[str, Distribution]:
    found = {}
    for name in encoder.fields:
        field = encoder.all_fields[name]
        counts = _counts(field.codec.as_codes(field.of(rows)), field.codec.size)
        starts = _starts(counts)
        totals = np.add.reduceat(np.append(counts, 0), [MISSING, *starts])
        found[name] = Distribution(starts, tuple(totals.round(2).tolist()))
    return found


def _counts(codes: Codes, size: int, places: NDArray[np.intp] | None = None) -> Counts:
    """Each row counts once, shared evenly among a list's values. `places` stand for the codes."""
    present = codes != MISSING
    present[:, 0] = True
    weights = present / present.sum(1, keepdims=True)
    counts = np.bincount((codes if places is None else places).ravel(), weights.ravel(), size)
    return np.asarray(counts, np.float64)


def _starts(counts: Counts) -> tuple[int, ...]:
    """Ranges of about equal weight, in which a frequent value stands alone."""
    known = counts[FIRST_KNOWN:]
    if len(known) <= 2 * _QUANTILES:
        cuts = np.arange(len(known))
    else:
        total = known.sum()
        quantiles = known.cumsum().searchsorted(total * np.arange(1, _QUANTILES) / _QUANTILES)
        cuts = np.append(quantiles + 1, np.flatnonzero(known > total * _FREQUENT))
    inner = (FIRST_KNOWN + cuts[cuts < len(known)]).tolist()
    return tuple(sorted({UNKNOWN, FIRST_KNOWN, *inner}))


class Baseline:
    """A version's distributions, laid out as one row of bins for each feature."""

    def __init__(self, encoder: Encoder, trained: Mapping[str, Distribution]) -> None:
        self.names = list(trained)
        self._fields = [encoder.all_fields[name] for name in trained]
        self._starts = [np.array(ranges.starts, np.int32) for ranges in trained.values()]
        self._trained = self.blank()
        for row, ranges in zip(self._trained, trained.values(), strict=True):
            row[: len(ranges.counts)] = ranges.counts

    def blank(self) -> Counts:
        return np.zeros((len(self.names), _BINS))

    def counts(self, rows: Rows) -> Counts:
        counts = self.blank()
        for row, field, starts in zip(counts, self._fields, self._starts, strict=True):
            codes = field.codec.as_codes(field.of(rows))
            bins = starts.searchsorted(codes, "right")
            single = codes.shape[1] == 1
            row[:] = np.bincount(bins[:, 0], None, _BINS) if single else _counts(codes, _BINS, bins)
        return counts

    def drift(self, counts: Counts) -> Counts:
        """Each feature's population stability index, less what sampling alone would give.

        It is 0 for fewer than `FEWEST_ROWS` rows.
        """
        seen, trained = counts[:1].sum(), self._trained[:1].sum()
        if seen < FEWEST_ROWS:
            return np.zeros(len(counts))
        floor = _SMOOTHING / min(seen, trained)
        now, then = counts / seen + floor, self._trained / trained + floor
        index = ((now - then) * np.log(now / then)).sum(1)
        freedom = np.count_nonzero(counts + self._trained, axis=1) - 1
        drift: Counts = np.maximum(0, index - freedom * (1 / seen + 1 / trained))
        return drift
