"""A multi-valued feature's vocabulary and width."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.multi import MultiCodec
from widerank.features.spec import Feature
from widerank.features.values import Value, tokens
from widerank_export.dataset.kinds.category import with_vocabulary
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.formats.cells import Cells, Integers
from widerank_export.formats.lists import TokenLists, list_batches
from widerank_export.schema.config import DataConfig

_HEADROOM = 1.25


class MultiColumns(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        counts: Counter[str] = Counter()
        longest = 0
        for lists, uses in _lists(feature, values):
            rows, largest = lists.tally(uses)
            counts.update(dict(zip(lists.tokens, rows.tolist(), strict=True)))
            longest = max(longest, largest)
        roomy = max(min(math.ceil(longest * _HEADROOM), config.max_width), feature.width)
        width = config.settings(feature.name).width or roomy
        return with_vocabulary(replace(feature, width=width), counts, config, values)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return [parts or None for parts in TokenLists.in_cells(cells, feature).values()]

    def convert(self, value: Value, feature: Feature) -> Value:
        return tokens(value, feature.separator) or None

    def count_tokens(self, cells: Cells, feature: Feature) -> Counter[str]:
        lists = TokenLists.in_cells(cells, feature)
        rows, _ = lists.tally(cells.counts())
        return Counter(dict(zip(lists.tokens, rows.tolist(), strict=True)))

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        return TokenLists.in_cells(cells, codec.feature).codes(cast(MultiCodec, codec))

    def encode_values(self, values: list[Value], codec: Codec) -> Array:
        codes = np.empty((len(values), codec.feature.width), np.int32)
        for rows in list_batches(len(values)):
            codes[rows] = TokenLists.in_table(values[rows]).codes(cast(MultiCodec, codec))
        return codes


def _lists(feature: Feature, values: TrainingValues) -> Iterator[tuple[TokenLists, Integers]]:
    for cells in values.logged():
        yield TokenLists.in_cells(cells, feature), cells.counts()
    for rows in list_batches(len(values.tabled)):
        yield TokenLists.in_table(values.tabled[rows]), values.uses[rows]
