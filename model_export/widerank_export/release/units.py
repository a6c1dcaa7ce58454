"""Notices a number that has changed its unit since the live version, as prices do to cents."""

import math

import numpy as np

from widerank.errors import quoted
from widerank.features.spec import Feature, Kind, Side, Spec, fold
from widerank.features.values import number
from widerank_export.dataset.kinds.buckets import Histogram
from widerank_export.dataset.matching import MismatchError
from widerank_export.dataset.prepare import Prepared
from widerank_export.formats.cells import Doubles

_LEAST_FACTOR = 20
_MOST_DISAGREEMENT = 4
_FEWEST_EDGES = 3
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_TABLE_ROWS = 2000


def check_units(live: Spec, data: Prepared) -> None:
    """Raises if a number in the validation rows is the live version's in another unit."""
    numbers = {fold(f.name): f for f in data.encoder.spec.features if f.kind is Kind.NUMBER}
    for known in live.features:
        if known.kind is Kind.NUMBER and (feature := numbers.get(fold(known.name))):
            edges = _validation_values(feature, data).edges(len(known.edges) + 1)
            if factor := scale_factor(np.array(known.edges), np.array(edges)):
                size = "larger" if factor > 1 else "smaller"
                raise MismatchError(
                    f"{quoted(feature.name)} is about {max(factor, 1 / factor):,.0f} times {size} "
                    "than in its own log, as after a change of unit; if that is meant, send the "
                    "new unit in requests too, and train without --warm-start"
                )


def scale_factor(old_edges: Doubles, new_edges: Doubles) -> float | None:
    """The large factor by which all of a number's quantiles have moved alike, if there is one.

    A day of the year may grow as much, but the ratios between its quantiles then change too.
    """
    sizes = [np.abs(edges[edges != 0]) for edges in (old_edges, new_edges)]
    if min(map(len, sizes)) < _FEWEST_EDGES:
        return None
    old, new = (np.quantile(np.log(size), _QUANTILES) for size in sizes)
    shifts, shift = new - old, float(np.median(new - old))
    alike = np.ptp(shifts) <= min(math.log(_MOST_DISAGREEMENT), np.ptp(old) / 2)
    return math.exp(shift) if alike and abs(shift) >= math.log(_LEAST_FACTOR) else None


def _validation_values(feature: Feature, data: Prepared) -> Histogram:
    """From the log if it has the column, and otherwise from the user or item table."""
    histogram, valid = Histogram(), data.valid
    for batch in data.log.validation():
        if feature.name in batch:
            cells = batch[feature.name]
            histogram.add(cells.try_numbers()[0], cells.counts())
    places = valid.users if feature.side is Side.USER else valid.items
    if len(histogram.values) or feature.side not in data.tables or places is None:
        return histogram
    if data.encoder.spec.negatives:  # Edges are fitted on the real rows alone.
        places = places[valid.positive(slice(None))]
    rows, counts = np.unique(places[:: len(places) // _TABLE_ROWS + 1], return_counts=True)
    records = map(data.tables[feature.side].record, rows.tolist())
    histogram.add(np.array([number(record.get(feature.name)) for record in records]), counts)
    return histogram
