"""Label rates by segment, which is the rows with one value of a category, such as a device.

When one client stops reporting clicks, the rate over all rows hardly moves, and the AUC rises.
"""

from collections.abc import Iterator

import numpy as np

from widerank.errors import quoted
from widerank.features.contract import Array
from widerank.features.spec import FIRST_KNOWN, Kind, Side
from widerank.repository.verdict import Estimate, Figures
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import sample_rows, weights_of
from widerank_export.evaluation.estimates import label_rate
from widerank_export.release.checks import exceeds

Rates = dict[str, dict[str, Estimate]]

_MOST_ROWS = 200_000
_CHUNK_ROWS = 5000
_LEAST_SHARE = 0.05
_FALL_FACTOR = 4
_LEAST_ERROR_ROWS = 2
"""A segment with no positives has a standard error of 0, however few its rows are."""


def segment_rates(train: Examples) -> list[Rates]:
    """For each head. An amount has none."""
    index = np.asarray(sample_rows(train, _MOST_ROWS))
    outcomes, weights = train.outcomes(index), weights_of(train, index)
    clusters = [ids[index] for ids in (train.users, train.items) if ids is not None]
    rates: list[Rates] = [{} for _ in train.heads]
    for name, value, members in _segments(train, index):
        for place in (place for place, head in enumerate(train.heads) if not head.is_amount):
            rows = np.flatnonzero(members & ~np.isnan(outcomes[:, place]))
            rate = label_rate(outcomes[rows, place], weights[rows], [ids[rows] for ids in clusters])
            if rate:
                error = max(rate.error, _LEAST_ERROR_ROWS / len(rows))
                rates[place].setdefault(name, {})[value] = Estimate(rate.value, error)
    return rates


def segment_lost(new: Figures, live: Figures) -> str | None:
    for name, rates in new.segment_rates.items():
        earlier = live.segment_rates.get(name, {})
        for value, now in rates.items():
            before = earlier.get(value)
            if before and exceeds(
                Estimate(before.value / _FALL_FACTOR, before.error / _FALL_FACTOR), now
            ):
                return (
                    f"{now.value:.2%} of its training rows in which {quoted(name)} is "
                    f"{quoted(value)} are positive, against {before.value:.2%} for the live version"
                )
    return None


def _segments(train: Examples, index: Array) -> Iterator[tuple[str, str, Array]]:
    """Each one's feature, value and rows. Items are left out, as their appeal changes daily."""
    encoder = train.layout.encoder
    fields = {
        name: field
        for name, field in encoder.fields.items()
        if field.feature.kind is Kind.CATEGORY
        and field.feature.side is not Side.ITEM
        and name != encoder.spec.user_id
    }
    columns: dict[str, list[Array]] = {name: [] for name in fields}
    for start in range(0, len(index) if fields else 0, _CHUNK_ROWS):
        rows = train.layout.unpack(train.matrix[index[start : start + _CHUNK_ROWS]])
        for name, field in fields.items():
            columns[name].append(field.of(rows)[:, 0].copy())
    for name, field in fields.items():
        codes = np.concatenate(columns[name])
        common = np.flatnonzero(np.bincount(codes) >= _LEAST_SHARE * len(codes))
        for code in common[common >= FIRST_KNOWN].tolist():
            yield name, field.codec.describe(code), codes == code
