"""What every peer serves: the plain graph, with a hand-written encoder and item table.

It is written for speed, and for the reference workload only: it checks nothing, and knows no
numbers, missing values or user table.
"""

import os
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import orjson

GRAPH_VARIABLE = "PLAIN_GRAPH"
FEATURES_FILE = "fp32.features.json"
ITEMS_FILE = "items.npz"

_UNKNOWN = 1
_FIRST_KNOWN = 2


def _codes(tokens: list[str]) -> dict[str, int]:
    return {token: code for code, token in enumerate(tokens, _FIRST_KNOWN)}


def _looked_up(codes: dict[str, int], values: list[str]) -> np.ndarray:
    return np.fromiter(map(codes.get, values, repeat(_UNKNOWN)), np.int32, len(values))


class PlainModel:
    def __init__(self, graph: Path | None = None) -> None:
        graph = graph or Path(os.environ[GRAPH_VARIABLE])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        features = orjson.loads(graph.with_name(FEATURES_FILE).read_bytes())
        self._features = {f["name"]: (f["column"], _codes(f["tokens"])) for f in features}
        self._width = sum(f["width"] for f in features if f["input"] == "impression")
        with np.load(graph.with_name(ITEMS_FILE)) as items:
            self._rows, self._items = _codes(items["ids"].tolist()), items["codes"]

    def encode(self, request: dict[str, Any]) -> tuple[list[str], dict[str, np.ndarray]]:
        """The candidates' ids, and the graph's inputs."""
        shared = [0] * self._width
        for name, value in request["context"].items():
            column, codes = self._features[name]
            if type(value) is list:
                known = set(map(codes.get, value, repeat(_UNKNOWN)))
                shared[column : column + len(known)] = known
            else:
                shared[column] = codes.get(value, _UNKNOWN)
        columns = candidates = request["candidates"]
        if type(candidates) is list and type(candidates[0]) is dict:
            names = list(candidates[0])
            values = zip(*map(itemgetter(*names), candidates), strict=True)
            columns = dict(zip(names, values, strict=True))
        elif type(candidates) is list:
            columns = {"id": candidates}
        ids = columns.pop("id")
        items = self._items.take(_looked_up(self._rows, ids), 0)
        for name, values in columns.items():
            column, codes = self._features[name]
            items[:, column] = _looked_up(codes, values)
        return ids, {"impression": np.array([shared], np.int32).repeat(len(ids), 0), "item": items}

    def rank(self, body: bytes) -> bytes:
        """The body of a request to widerank's `/v1/rank` in, and the gist of its answer out."""
        request = orjson.loads(body)
        ids, inputs = self.encode(request)
        (logits,) = self.session.run(None, inputs)
        order = np.argsort(-logits)[: request.get("top_k")]
        scores = 1 / (1 + np.exp(-logits[order].astype(np.float64)))
        ranked = zip(order.tolist(), scores.tolist(), strict=True)
        items = [{"id": ids[place], "score": score} for place, score in ranked]
        return orjson.dumps({"items": items, "scored": len(ids), "degraded": []})
