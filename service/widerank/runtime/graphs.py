"""A network as three graphs: once per request, once per item, and once per candidate."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from widerank.features.spec import Codes, Floats, Rows, Side
from widerank.runtime.sessions import Provider, Session, Tensors

PARTS = ("request", "item", "pair")
SLOTS = "slots"
"""The pair graph's input that says which of the item rows it is given to score."""
LOGIT = "logit"

_CHUNK: dict[Provider, int] = {"cpu": 256, "cuda": 4096}


def part_path(folder: Path, name: str, part: str) -> Path:
    return folder / f"{name}.{part}.onnx"


class Graphs:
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

    def request_side(self, rows: Rows) -> Tensors:
        if self._request is None:
            return {}
        return self._request.run({Side.USER: rows.user, Side.IMPRESSION: rows.impression})

    def item_side(self, codes: Codes) -> Tensors:
        return self._item.run({Side.ITEM: codes}) if self._item else {}

    def pair(self, request: Tensors, items: Mapping[str, object], slots: Codes) -> Floats:
        return self._pair.run({**request, **items, SLOTS: slots})[LOGIT]

    def from_codes(self, request: Tensors, codes: Codes) -> Floats:
        """The logits of one chunk of items that have no precomputed rows."""
        return self.pair(request, self.item_side(codes), np.arange(len(codes), dtype=np.int32))

    def logits(self, rows: Rows) -> Floats:
        """The logits of any number of rows, with nothing precomputed."""
        logits = np.empty(rows.size, np.float32)
        for start in range(0, rows.size, self.chunk):
            chunk = rows.take(slice(start, start + self.chunk))
            logits[start : start + self.chunk] = self.from_codes(
                self.request_side(chunk), chunk.item
            )
        return logits
