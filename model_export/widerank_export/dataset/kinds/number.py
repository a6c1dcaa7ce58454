"""A number's bucket edges."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.number import NumberCodec
from widerank.features.spec import Feature
from widerank.features.values import Value, number
from widerank_export.dataset.kinds.buckets import Histogram
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.formats.cells import Cells
from widerank_export.schema.config import DataConfig


class NumberColumns(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        histogram = Histogram()
        for cells in values.logged():
            histogram.add(cells.numbers(), cells.counts())
        histogram.add(np.array(list(map(number, values.tabled)), np.float64), values.uses)
        buckets = config.settings(feature.name).buckets or config.buckets
        edges = feature.edges if previous else histogram.edges(buckets)
        return FittedFeature(replace(feature, edges=edges), None, len(histogram.values))

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return list(map(_as_json, cells.numbers().tolist()))

    def convert(self, value: Value, feature: Feature) -> Value:
        return _as_json(number(value))

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        return cast(NumberCodec, codec).buckets(cells.numbers())


def _as_json(value: float) -> Value:
    if not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
