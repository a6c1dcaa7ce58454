"""The kinds that only an imported model has. The model decides their shapes, so none is fitted."""

from collections.abc import Sequence
from typing import cast

from widerank.errors import InputError, quoted
from widerank.features.encoder import Field
from widerank.features.kinds import CODECS
from widerank.features.kinds.raw_number import RawNumberCodec
from widerank.features.spec import Feature
from widerank.features.values import BadValueError, Value
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.dataset.kinds.multi import MultiColumns
from widerank_export.dataset.kinds.number import NumberColumns
from widerank_export.formats.cells import Cells
from widerank_export.schema.config import DataConfig


class _Imported(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        raise InputError(
            f"{quoted(feature.name)} has the kind {feature.kind}, which only imported models have; "
            "train with another kind, and without --warm-start"
        )

    def _parsed(self, cells: Cells, feature: Feature, values: Sequence[object]) -> list[Value]:
        """What the codec makes of each distinct text's value. An error says where the cell is."""
        parsed = []
        for place, value in enumerate(values):
            try:
                parsed.append(cast(Value, CODECS[feature.kind].parse(feature, value)))
            except BadValueError as error:
                at = int((cells.index == place).argmax())
                raise InputError(cells.describe(at, str(error))) from None
        return parsed


class RawNumberColumns(_Imported):
    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        numbers = cells.numbers("give plain numbers, or a vocabulary with --vocabularies")
        if cast(RawNumberCodec, CODECS[feature.kind]).refuses(numbers).any():
            self._parsed(cells, feature, numbers.tolist())
        return NumberColumns().values(cells, feature)

    def convert(self, value: Value, feature: Feature) -> Value:
        CODECS[feature.kind].parse(feature, value)
        return NumberColumns().convert(value, feature)


class RawVectorColumns(_Imported):
    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return [numbers or None for numbers in self._parsed(cells, feature, cells.texts.to_list())]

    def convert(self, value: Value, feature: Feature) -> Value:
        return cast(Value, CODECS[feature.kind].parse(feature, value)) or None


class PaddedListColumns(_Imported, MultiColumns):
    pass
