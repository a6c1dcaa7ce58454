"""A vector's scale."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.vector import VectorCodec
from widerank.features.spec import Feature
from widerank.features.values import BadValueError, Value
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.formats.cells import Cells
from widerank_export.formats.lists import list_batches
from widerank_export.schema.config import DataConfig


class VectorColumns(Columns):
    """A table's vectors are held as JSON, which takes a third of the memory of Python's floats."""

    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        sample, distinct = values.sample()
        lengths = []
        for value in sample:
            with suppress(BadValueError):  # Encoding reports it, with its row.
                floats = VectorCodec.parse(feature, _decoded(value))
                lengths += [] if floats is None or not floats.any() else [np.hypot.reduce(floats)]
        if lengths and not previous:
            # Scaling by a power of two adds no rounding error.
            power = np.log2(np.median(lengths)).round().clip(-60, 60)
            feature = replace(feature, scale=float(2**-power))
        return FittedFeature(feature, None, distinct)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return list(map(_as_json, _parsed(cells, feature)))

    def convert(self, value: Value, feature: Feature) -> Value:
        return _as_json(VectorCodec.parse(feature, value))

    def carry(self, value: Value, feature: Feature) -> Value:
        return self.convert(value, feature)  # The length may have changed.

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        try:
            return self.encode_values(cells.texts.to_list(), codec)
        except BadValueError:
            list(_parsed(cells, codec.feature))  # To name the row.
            raise

    def encode_values(self, values: list[Value], codec: Codec) -> Array:
        rows = np.empty((len(values), codec.feature.width), np.float32)
        for batch in list_batches(len(values)):
            rows[batch] = codec.many(list(map(_decoded, values[batch])))
        return rows


def _parsed(cells: Cells, feature: Feature) -> Iterator[Array | None]:
    for place, text in enumerate(cells.texts):
        try:
            yield VectorCodec.parse(feature, text)
        except BadValueError as error:
            problem = f"{error}; give every vector all its numbers, or leave its cell empty"
            wrong = np.arange(len(cells.texts)) == place
            raise cells.error(wrong, problem.replace("{}", "{ }")) from None


def _as_json(floats: Array | None) -> Value:
    return None if floats is None else cast(Value, Raw(msgspec.json.encode(floats.tolist())))


def _decoded(value: object) -> Any:
    return msgspec.json.decode(value) if isinstance(value, Raw) else value
