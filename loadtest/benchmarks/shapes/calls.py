"""A call of each endpoint, of any size, made from fresh rows of one shape of log."""

import struct
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import polars as pl
import polars.selectors as cs

from loadtest.benchmarks.shapes.logs import ITEMS, Shape

CANDIDATES = 200

_TOP_K = 20
_VARIANTS = 3
_WRITTEN = 200
_ROWS = ITEMS + _VARIANTS * 10 * CANDIDATES

_encode = msgspec.json.encode


class Call(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    headers: Mapping[str, str] = {}


_FIXED = {
    "model": Call("GET", "/v1/model"),
    "metrics": Call("GET", "/metrics"),
    "v2 server": Call("GET", "/v2"),
    "v2 model": Call("GET", "/v2/models/ranker"),
    "docs": Call("GET", "/docs"),
    "docs script": Call("GET", "/static/swagger-ui-bundle.js"),
    "openapi": Call("GET", "/openapi.json"),
    "console example": Call("POST", "/console/example", b"{}"),
    "console versions": Call("POST", "/console/versions", b"{}"),
}


class Calls:
    WRITES = ("feedback", "put users", "put items")
    SIZES: ClassVar[dict[str, int]] = {
        **dict.fromkeys(("rank ids", "rank objects", "rank columns"), CANDIDATES),
        **dict.fromkeys(("v2 json", "v2 binary", "explain"), CANDIDATES),
        **dict.fromkeys(WRITES, _WRITTEN),
        **dict.fromkeys(_FIXED, 0),
    }
    """By name, the usual size; 0 where a call has none."""

    def __init__(self, shape: Shape) -> None:
        self._rows = shape.frame(_ROWS, seed=1).drop("timestamp", "click")

    def of(self, name: str, size: int) -> list[Call]:
        """A few calls that differ, so that sending them in turn is not answered from a cache."""
        match name.split():
            case "rank", form:
                queries = self.queries(form, size)
                return [Call("POST", "/v1/rank", _encode(query)) for query in queries]
            case ("explain",):
                queries = self.queries("ids", size)
                return [Call("POST", "/v1/explain", _encode(query)) for query in queries]
            case "v2", "json" | "binary" as form:
                return [_infer(query, form == "binary") for query in self.queries("columns", size)]
            case ("feedback",):
                ids = enumerate(self._rows["item_id"].head(size))
                clicks = [{"request_id": f"{n:032x}", "id": item, "label": 1} for n, item in ids]
                return [Call("POST", "/v1/feedback", _encode(clicks))]
            case "put", sides:
                side = sides.removesuffix("s")
                return [
                    Call("PUT", f"/v1/{sides}", _encode(batch)) for batch in self._of(side, size)
                ]
        return [_FIXED[name]]

    def queries(self, form: str, size: int) -> list[dict[str, Any]]:
        """Bodies for /v1/rank, whose candidates are `ids`, `objects` or `columns`."""
        queries = []
        for variant in range(_VARIANTS):
            rows = self._rows.slice(variant * size, size)
            context = rows.select(cs.starts_with("user_id", "context_", "history")).row(
                0, named=True
            )
            items = rows.select(cs.starts_with("item_")).rename({"item_id": "id"})
            forms = {
                "ids": items["id"].to_list,
                "objects": items.to_dicts,
                "columns": lambda items=items: items.to_dict(as_series=False),
            }
            queries.append({"context": context, "candidates": forms[form](), "top_k": _TOP_K})
        return queries

    def _of(self, side: str, size: int) -> list[list[dict[str, Any]]]:
        """Batches of `size` distinct ids, which get other values in each."""
        columns = cs.starts_with(f"{side}_", *["history"] * (side == "user"))
        rows = self._rows.select(columns).rename({f"{side}_id": "id"})
        seen = rows["id"].unique(maintain_order=True)
        ids = pl.concat([seen, seen[0] + "-" + pl.int_range(size, eager=True).cast(pl.String)])
        return [
            rows.slice(variant, size).with_columns(id=ids.head(size)).to_dicts()
            for variant in range(2)
        ]


def _infer(query: dict[str, Any], binary: bool) -> Call:
    columns = {name: [value] for name, value in query["context"].items()} | query["candidates"]
    columns["item_id"] = columns.pop("id")
    inputs, tail = [], b""
    for name, values in columns.items():
        array = np.array(values)
        texts = array.dtype.kind == "U"
        tensor = {"name": name, "shape": array.shape, "datatype": "BYTES" if texts else "FP64"}
        if binary:
            raw = (text.encode() for text in array.ravel().tolist())
            data = (
                b"".join(struct.pack("<I", len(t)) + t for t in raw) if texts else array.tobytes()
            )
            inputs.append(tensor | {"parameters": {"binary_data_size": len(data)}})
            tail += data
        else:
            inputs.append(tensor | {"data": values})
    parameters = {"top_k": _TOP_K, "binary_data_output": binary}
    head = _encode({"inputs": inputs, "parameters": parameters})
    headers = {"Inference-Header-Content-Length": str(len(head))} if binary else {}
    return Call("POST", "/v2/models/ranker/infer", head + tail, headers)
