"""The quantiles of a date's ages."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.date import UNITS, DateCodec, iso
from widerank.features.spec import Feature
from widerank.features.values import Value
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.formats.cells import Cells, Doubles
from widerank_export.formats.dates import read_dates
from widerank_export.schema.config import DataConfig

# Denser at the young end, where age matters most and rows are few.
_QUANTILES = (0.001, 0.01, 0.03, 0.07, 0.15, 0.25, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.999)
_ROWS_OF_A_BATCH = 2000


class DateColumns(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        distinct = values.sample()[1]
        if previous:
            return FittedFeature(feature, None, distinct)
        ages = [np.empty(0)]
        for source, times in values.timed(_ROWS_OF_A_BATCH):
            if isinstance(source, Cells):
                dates, given = (column[source.index] for column in read_dates(source, feature))
            else:
                dates, given = np.array([DateCodec.parse(feature, value) for value in source]).T
            ages += [times - dates, given * UNITS[feature.unit or "second"]]
        known = np.concatenate(ages)
        known = known[np.isfinite(known)]
        edges = np.unique(np.quantile(known, _QUANTILES).round()) if len(known) else np.zeros(1)
        return FittedFeature(replace(feature, edges=tuple(edges.tolist())), None, distinct)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return _as_json(*read_dates(cells, feature))

    def row_values(self, cells: Cells, feature: Feature, times: Doubles) -> Sequence[Value]:
        """An age would go stale in a table, so the date that it counts from is kept instead."""
        dates, ages = (column[cells.index] for column in read_dates(cells, feature))
        began = times - ages * UNITS[feature.unit or "second"]
        return _as_json(np.where(np.abs(began) < 6e10, began, dates), ages)

    def convert(self, value: Value, feature: Feature) -> Value:
        seconds, _ = DateCodec.parse(feature, value)
        return None if np.isnan(seconds) else iso(seconds)

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        assert isinstance(codec, DateCodec)
        return codec.columns(*read_dates(cells, codec.feature))


def _as_json(seconds: Doubles, ages: Doubles) -> list[Value]:
    pairs = zip(seconds.clip(-6e10, 2.5e11).tolist(), ages.tolist(), strict=True)
    return [
        iso(date) if np.isfinite(date) else age if np.isfinite(age) else None for date, age in pairs
    ]
