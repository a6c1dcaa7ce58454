"""What every peer serves: the plain graph, with a hand-written encoder and tables.

It is written for speed, and for the benchmarks' workloads only: it checks nothing, knows no missing
values, and takes only categories inline.
"""

import os
from bisect import bisect_right
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import orjson

GRAPH_VARIABLE = "PLAIN_GRAPH"
FEATURES_FILE = "fp32.features.json"
TABLE_FILE = "{}.npz"

_UNKNOWN = 1
_FIRST_KNOWN = 2


def _codes(tokens: list[str]) -> dict[str, int]:
    return {token: code for code, token in enumerate(tokens, _FIRST_KNOWN)}


def _looked_up(codes: dict[str, int], values: list[str]) -> np.ndarray:
    return np.fromiter(map(codes.get, values, repeat(_UNKNOWN)), np.int32, len(values))


def _table(graph: Path, side: str) -> tuple[dict[str, int], np.ndarray]:
    """The row of each id, and the rows."""
    with np.load(graph.with_name(TABLE_FILE.format(side))) as table:
        return _codes(table["ids"].tolist()), table["codes"]


class PlainModel:
    def __init__(self, graph: Path | None = None) -> None:
        graph = graph or Path(os.environ[GRAPH_VARIABLE])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        features = orjson.loads(graph.with_name(FEATURES_FILE).read_bytes())
        self._features = {f["name"]: (f["column"], _codes(f.get("tokens", []))) for f in features}
        self._edges = {f["name"]: f["edges"] for f in features if "edges" in f}
        self._width = sum(f["width"] for f in features if f["input"] == "impression")
        self._rows, self._items = _table(graph, "item")
        has_users = graph.with_name(TABLE_FILE.format("user")).exists()
        self._user_rows, self._users = _table(graph, "user") if has_users else ({}, None)

    def encode(self, request: dict[str, Any]) -> tuple[list[str], dict[str, np.ndarray]]:
        """The candidates' ids, and the graph's inputs."""
        shared, context = [0] * self._width, request["context"]
        user = self._user_rows.get(context.pop("user_id", None), _UNKNOWN)
        for name, value in context.items():
            column, codes = self._features[name]
            if type(value) is list:
                known = set(map(codes.get, value, repeat(_UNKNOWN)))
                shared[column : column + len(known)] = known
            elif name in self._edges:
                shared[column] = _FIRST_KNOWN + bisect_right(self._edges[name], value)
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
        inputs = {"item": items}
        if shared:
            inputs["impression"] = np.array([shared], np.int32).repeat(len(ids), 0)
        if self._users is not None:
            inputs["user"] = self._users[user : user + 1].repeat(len(ids), 0)
        return ids, inputs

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
