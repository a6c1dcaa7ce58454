"""The same request and answer over either of widerank's HTTP APIs."""

from enum import StrEnum
from typing import Any

import msgspec


class Api(StrEnum):
    V1 = "v1"
    V2 = "v2"

    @property
    def path(self) -> str:
        return "/v1/rank" if self is Api.V1 else "/v2/models/ranker/infer"

    def encode(self, request: dict[str, Any], item_id: str | None) -> bytes:
        """`request` is a body for `/v1/rank`. `item_id` is the model's name for an item's id."""
        if self is Api.V1:
            return msgspec.json.encode(request)
        candidates = request["candidates"]
        rows = [row if isinstance(row, dict) else {"id": row} for row in candidates]
        columns = {name: [value] for name, value in request["context"].items()}
        for name in rows[0]:
            columns[item_id or name if name == "id" else name] = [row[name] for row in rows]
        parameters = {name: request[name] for name in ("top_k", "budget_ms") if name in request}
        inputs = [_tensor(name, values) for name, values in columns.items()]
        return msgspec.json.encode({"inputs": inputs, "parameters": parameters})


def _tensor(name: str, values: list[Any]) -> dict[str, object]:
    shape, first = [len(values)], values[0]
    if isinstance(first, list):
        width = max(map(len, values))
        values = [row + [None] * (width - len(row)) for row in values]
        shape, first = [*shape, width], first[0]
    datatype = {int: "INT64", float: "FP64"}.get(type(first), "BYTES")
    return {"name": name, "shape": shape, "datatype": datatype, "data": values}
