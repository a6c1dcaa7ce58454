"""A network as three graphs: once per request, once per item, and once per candidate."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from widerank.features.contract import OUTPUT, Rows, Tensors
from widerank.features.spec import Codes, Floats, Side
from widerank.runtime.sessions import Provider, Session

PARTS = ("request", "item", "pair")
SLOTS = "slots"
"""The pair graph's input that says which of the item rows it is given to score."""

_CHUNK: dict[Provider, int] = {"cpu": 256, "cuda": 4096}


def part_path(folder: Path, name: str, part: str) -> Path:
    return folder / f"{name}.{part}.onnx"


class Graphs:
    """Logits are [rows, heads]."""

    def __init__(self, folder: Path, name: str, provider: Provider = "cpu") -> None:
        self.name = name
        self.provider = provider
        self.chunk = _CHUNK[provider]
        """The most rows in one run: on a CPU, few enough for a layer's output to stay in cache."""
        request, item, pair = (part_path(folder, name, part) for part in PARTS)
        # A network with no feature on a side has no graph for it.
        self._request = Session(request, provider) if request.exists() else None
        self._item = Session(item, provider) if item.exists() else None
        self._pair = Session(pair, provider)
        self.heads = self._pair.width(OUTPUT)

    def request_side(self, rows: Rows) -> Tensors:
        return self._request.run(rows.of_request()) if self._request else {}

    def item_side(self, items: Tensors) -> Tensors:
        return self._item.run(items) if self._item else {}

    def pair(self, request: Tensors, item_rows: Mapping[str, object], slots: Codes) -> Floats:
        """`request` also holds the inputs that are computed for each candidate.

        A network that ignores the item gives one row for all the slots.
        """
        logits: Floats = self._pair.run({**request, **item_rows, SLOTS: slots})[OUTPUT]
        return logits.reshape(-1, self.heads)

    def from_inputs(self, request: Tensors, items: Tensors) -> Floats:
        """The logits of one chunk of items that have no precomputed rows."""
        slots = np.arange(max(map(len, items.values())), dtype=np.int32)
        return self.pair(request, self.item_side(items), slots)

    def logits(self, rows: Rows) -> Floats:
        """The logits of any number of rows, with nothing precomputed."""
        logits = np.empty((rows.size, self.heads), np.float32)
        for start in range(0, rows.size, self.chunk):
            chunk = rows.take(slice(start, start + self.chunk))
            request = self.request_side(chunk) | chunk.on(Side.PAIR)
            logits[start : start + self.chunk] = self.from_inputs(request, chunk.on(Side.ITEM))
        return logits
