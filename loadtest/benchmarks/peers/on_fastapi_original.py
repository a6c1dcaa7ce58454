"""FastAPI around another toolkit's own ONNX file, with its users and items already encoded.

It is written for speed: it checks nothing, and knows only the models of `toolkit_models`.
"""

import csv
import os
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Request, Response

_FILE = Path(os.environ["ORIGINAL_MODEL"])
_MATRIX = os.environ["MATRIX_COLUMNS"].split(",")
_HISTORY = 50

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = _options.inter_op_num_threads = 1
_options.add_session_config_entry("session.set_denormal_as_zero", "1")
_session = onnxruntime.InferenceSession(_FILE, _options, ["CPUExecutionProvider"])
_inputs = [tensor.name for tensor in _session.get_inputs()]
_output = _session.get_outputs()[-1].name
_vocabularies = orjson.loads(_FILE.with_name("vocabularies.json").read_bytes())


def _table(name: str, key: str) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """The row of each id, and the columns as the model takes them."""
    with _FILE.with_name(name).open() as file:
        rows = list(csv.DictReader(file))
    columns = {}
    for column in rows[0].keys() & {*_inputs, *_MATRIX}:
        if indices := _vocabularies.get(column):
            columns[column] = np.array([indices.get(row[column], 0) for row in rows])
        else:
            columns[column] = np.array([[row[column]] for row in rows], np.float32)
    return {row[key]: place for place, row in enumerate(rows)}, columns


_user_rows, _users = _table("users.csv", "user_id")
_item_rows, _items = _table("items.csv", "item_id")
_in_context = {*_inputs, *_MATRIX} & _vocabularies.keys() - {*_users, *_items, "history"}

app = FastAPI()


def _feed(context: dict, ids: list[str]) -> dict[str, np.ndarray]:
    user, items = _user_rows[context["user_id"]], np.fromiter(map(_item_rows.get, ids), np.intp)
    shared = {name: column[user : user + 1] for name, column in _users.items()}
    for name in _in_context:
        shared[name] = np.array([_vocabularies[name].get(context.get(name), 0)])
    if "history" in context:
        history = [_vocabularies["history"].get(item, 0) for item in context["history"]]
        shared["history"] = np.array([history + [0] * (_HISTORY - len(history))])
    of_items = {name: column.take(items, 0) for name, column in _items.items()}
    if not any(_MATRIX):
        return {x: of_items[x] if x in of_items else shared[x].repeat(len(ids), 0) for x in _inputs}
    matrix = np.empty((len(ids), len(_MATRIX)), np.float32)
    for place, name in enumerate(_MATRIX):
        matrix[:, place] = (of_items[name] if name in of_items else shared[name]).ravel()
    return {_inputs[0]: matrix}


@app.post("/v1/rank")
async def rank(request: Request) -> Response:
    body = orjson.loads(await request.body())
    ids = body["candidates"]
    (output,) = _session.run([_output], _feed(body["context"], ids))
    if type(output) is list:  # A classifier gives a dict for each row.
        scores = np.array([row[1] for row in output])
    else:
        scores = output.reshape(len(ids), -1)[:, 0]
    order = np.argsort(-scores)[: body.get("top_k")]
    ranked = zip(order.tolist(), scores[order].tolist(), strict=True)
    items = [{"id": ids[place], "score": score} for place, score in ranked]
    answer = orjson.dumps({"items": items, "scored": len(ids), "degraded": []})
    return Response(answer, media_type="application/json")


@app.get("/health/ready")
async def ready() -> None:
    pass
