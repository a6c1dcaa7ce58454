"""A text's width."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from widerank.features.encoder import Field
from widerank.features.kinds.text import term_codes
from widerank.features.spec import Feature
from widerank.features.values import Value, token
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.formats.cells import Cells
from widerank_export.schema.config import DataConfig

_NARROWEST, _WIDEST = 32, 128
_HEADROOM = 1.25


class TextColumns(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        texts, distinct = values.sample()
        usual = np.quantile([0, *(len(term_codes(text)) for text in texts)], 0.99)
        roomy = max(min(math.ceil(usual * _HEADROOM), _WIDEST), _NARROWEST, feature.width)
        width = config.settings(feature.name).width or roomy
        return FittedFeature(replace(feature, width=width), None, distinct)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return list(map(token, cells.texts))

    def convert(self, value: Value, feature: Feature) -> Value:
        return token(" ".join(map(str, value)) if isinstance(value, list) else value)
