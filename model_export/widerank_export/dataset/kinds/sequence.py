"""A sequence's length."""

import numpy as np
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.spec import FIRST_KNOWN, MISSING, Feature
from widerank.features.values import Value, id_token, tokens
from widerank_export.dataset.kinds.columns import FittedFeature, TrainingValues
from widerank_export.dataset.kinds.multi import MultiColumns
from widerank_export.formats.cells import Cells
from widerank_export.formats.lists import TokenLists, list_batches
from widerank_export.schema.config import DataConfig

_LONGEST = 50


class SequenceColumns(MultiColumns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        sample, distinct = values.sample()
        longest = max((len(tokens(value, feature.separator)) for value in sample), default=1)
        width = config.settings(feature.name).width or min(longest, _LONGEST)
        # The model has a weight for each place, so a warm start keeps the length.
        width = feature.width if previous else max(width, 2)
        return FittedFeature(replace(feature, width=width), None, distinct)

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        return _latest(TokenLists.in_cells(cells, codec.feature), codec)

    def encode_values(self, values: list[Value], codec: Codec) -> Array:
        codes = np.empty((len(values), codec.feature.width), np.int32)
        for rows in list_batches(len(values)):
            codes[rows] = _latest(TokenLists.in_table(values[rows]), codec)
        return codes


def _latest(lists: TokenLists, codec: Codec) -> Array:
    codes = codec.vocabulary.codes(lists.tokens, id_token)[lists.members]
    owners, codes = lists.owners[codes >= FIRST_KNOWN], codes[codes >= FIRST_KNOWN]
    places = owners.searchsorted(owners, "right") - 1 - np.arange(len(owners))
    kept = places < codec.feature.width
    rows = np.full((lists.length, codec.feature.width), MISSING, np.int32)
    rows[owners[kept], places[kept]] = codes[kept]
    return rows
