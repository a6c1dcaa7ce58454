"""Exact scores for the rows whose raw numbers a compressed model was not calibrated for.

int8 has fixed scales, so it clips what a much larger price or income does to a layer.
"""

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array, Rows
from widerank.features.spec import Floats, Side
from widerank.repository.version import Version
from widerank.runtime.graphs import Graphs


class Outliers:
    """Each row is judged alone, so that its score still does not depend on the others."""

    def __init__(self, version: Version, exact: Graphs) -> None:
        self.graphs = exact
        widths = {tensor.name: tensor.width for tensor in version.encoder.inputs}
        self._limits: dict[str, Array] = {}
        """By input, each column's lowest and highest value."""
        for name, (low, high) in version.manifest.calibrated.items():
            field = version.encoder.fields[name]
            unlimited = np.full((2, widths[field.input]), [[-np.inf], [np.inf]], np.float32)
            limits = self._limits.setdefault(field.input, unlimited)
            limits[:, field.columns][:, :-1] = [[low], [high]]  # The last says if it is given.
        table = version.tables.get(Side.ITEM)
        stored = table.tensors if table else {}
        self._not_ruled_out = [
            name
            for name in self._limits
            if name not in stored or self._beyond(name, stored[name]).any()
        ]
        """The inputs that can have an outlier while the items are those of the version's table."""

    def find(self, rows: Rows, items_as_stored: bool = False) -> NDArray[np.intp] | None:
        """The places of the outliers, if there are any."""
        found = None
        for name in self._not_ruled_out if items_as_stored else self._limits:
            if np.count_nonzero(beyond := self._beyond(name, rows[name])):
                found = beyond.any(1) if found is None else found | beyond.any(1)
        return None if found is None else np.flatnonzero(np.broadcast_to(found, rows.size))

    def rescored(self, rows: Rows, logits: Floats, items_as_stored: bool = False) -> Floats:
        """The compressed network's `logits`, with the exact ones for the outliers."""
        if (places := self.find(rows, items_as_stored)) is not None:
            logits = np.broadcast_to(logits, (rows.size, self.graphs.heads)).copy()
            logits[places] = self.graphs.logits(rows.take(places))
        return logits

    def _beyond(self, name: str, values: Array) -> Array:
        low, high = self._limits[name]
        # A missing number is 0, which calibration always covers.
        beyond: Array = ((values < low) | (values > high)) & (values != 0)
        return beyond
