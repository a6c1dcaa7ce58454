"""The columns that `widerank score` adds: the version's formula, and each head."""

from collections.abc import Mapping

import numpy as np

from widerank.features.contract import Array, Rows
from widerank.features.spec import Codes, Side, fold
from widerank.ranking.assembler import Assembled
from widerank.ranking.columns import Converter, Form, Use
from widerank.ranking.formula import parse_formula
from widerank.ranking.heads import predictions
from widerank.ranking.item_columns import ItemColumn
from widerank.ranking.model import Model
from widerank.ranking.scope import Scope
from widerank.repository.version import Version
from widerank.steps import run_to_end
from widerank_export.evaluation.logits import batch_logits
from widerank_export.formats.cells import Doubles, RawBatch


class ScoreColumns:
    """As in an answer, the heads are given only if there are several, or a formula."""

    def __init__(self, version: Version, column: str) -> None:
        self._version, self._model, self._scope = version, Model(version), Scope(version)
        text, heads = version.manifest.score, version.manifest.contract.heads
        self._formula = None if text is None else parse_formula(text)
        self.names = [column]
        if self._formula or len(heads) > 1:
            self.names += [f"{column}_{head}" for head in heads]
        self._features = {fold(feature.name): feature for feature in version.encoder.spec.features}
        self._stored: dict[Use, ItemColumn] = {}

    def values(self, batch: RawBatch, rows: Rows, places: Mapping[Side, Codes]) -> Doubles:
        """[rows, names], from a batch and what `encode` made of it."""
        predicted = predictions(self._version.manifest.contract, batch_logits(self._model, rows))
        scores = predicted[:, 0]
        if self._formula:
            heads, others = self._scope.of_formula(self._formula)
            columns = {use: predicted[:, place] for use, place in heads.items()}
            columns |= {use: self._raw_values(use, batch, rows, places) for use in others}
            scores = self._formula.numbers(columns, batch.length)
        return np.column_stack([scores, predicted])[:, : len(self.names)]

    def _raw_values(
        self, use: Use, batch: RawBatch, rows: Rows, places: Mapping[Side, Codes]
    ) -> Array:
        """From the file if it has the column, and otherwise from the version's tables."""
        spec = self._version.encoder.spec
        name = spec.item_id or "id" if use.name == "id" else use.name
        feature = self._features.get(fold(name))
        extra = next((extra for extra in spec.extras if fold(extra) == fold(name)), None)
        converter = Converter(use.form, feature)
        if not (feature or extra) and (derive := self._scope.derived.get(fold(name))):
            assembled = Assembled(rows, places[Side.ITEM], None, [], None, False)
            return converter.stored(derive(assembled).tolist())
        if name in batch:
            cells = batch[name]
            if use.form is Form.NUMBER:
                return cells.try_numbers()[0][cells.index]
            return converter.stored(cells.texts.to_list())[cells.index]
        side = feature.side if feature else Side.ITEM
        if side not in places:
            return converter.stored([None])
        if use not in self._stored:
            key = feature.name if feature else extra or name
            self._stored[use] = ItemColumn(self._version.tables[side], key, not feature, converter)
        return np.asarray(run_to_end(self._stored[use].read(places[side], None)).values)
