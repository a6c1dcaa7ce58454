"""The original model's inputs for some rows of the sample, made without widerank's encoder.

A version is checked against the original on these, so a fault in either encoding shows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widerank.features.contract import Array, Tensors
from widerank.features.values import Value
from widerank_export.importing.columns import InputColumn
from widerank_export.importing.matching import InputLayout, Slot
from widerank_export.importing.options import ImportOptions


@dataclass(frozen=True)
class Wiring:
    """All that decides how raw values become the model's inputs."""

    layout: InputLayout
    columns: dict[str, InputColumn]
    options: ImportOptions
    missing_number: float
    """NaN for a model that knows what that means, and otherwise 0."""

    def feed(self, values: Mapping[str, Sequence[Value]]) -> Tensors:
        """`values` has each column's raw value in each row."""
        feed = {}
        for tensor, slots in self.layout.items():
            parts = [self._matrix(slot, values[slot.column], tensor.dtype) for slot in slots]
            matrix = np.hstack(parts)
            feed[tensor.name] = matrix.reshape(-1, *tensor.shape_for(matrix.shape[1]))
        return feed

    def missing(self, column: str, dtype: np.dtype[Any]) -> float:
        """What the model is given in place of a value."""
        if (indices := self.columns[column].indices) is not None:
            return indices.get("", self.options.unknown_index)
        return self.missing_number if dtype.kind == "f" else 0

    def _matrix(self, slot: Slot, values: Sequence[Any], dtype: np.dtype[Any]) -> Array:
        indices, unknown = self.columns[slot.column].indices, self.options.unknown_index
        missing = [self.missing(slot.column, dtype)] * slot.width
        if indices is None:
            rows = [missing if value is None else np.ravel(value) for value in values]
        elif not slot.is_list:
            rows = [missing if value is None else [indices.get(value, unknown)] for value in values]
        else:
            rows = [
                self._padded([indices.get(x, unknown) for x in row or ()], slot) for row in values
            ]
        return np.array(rows, dtype)

    def _padded(self, indices: list[float], slot: Slot) -> list[float]:
        kept = indices[-slot.width :]
        padding: list[float] = [self.options.pad_index] * (slot.width - len(kept))
        return padding + kept if self.options.padding == "left" else kept + padding
