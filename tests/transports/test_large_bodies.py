"""A body that is parsed in steps means what a small one does."""

import json
import random

import pytest

from widerank.serving.parsing import LARGE_BYTES
from widerank.transports.http import pieces

APPS = [f"app{number}" for number in range(40)]
AWKWARD = ['a"],{', "\\", '\\"', "é,", "", "[", "}"]


def padded(body):
    """The same JSON, with enough white space between its values to be cut into many pieces."""
    text = json.dumps(body, separators=("\0", ":"))
    return text.replace("\0", " " * (2 * LARGE_BYTES // text.count("\0")) + ",\n")


def both_ways(server, path, body):
    answers = [server.http.post(path, content=text) for text in (json.dumps(body), padded(body))]
    varying = dict.fromkeys(["took_ms", "request_id", "id"])
    return [(answer.status_code, answer.json() | varying) for answer in answers]


def candidates():
    draw = random.Random(0)
    kinds = [
        lambda: draw.choice(APPS + AWKWARD[:4]),
        lambda: {"id": draw.choice(APPS), "price": draw.random()},
        lambda: {"item_id": draw.choice(APPS), "category": draw.choice([*AWKWARD, "games", None])},
        lambda: {"id": 7, "installed": draw.sample(APPS + AWKWARD, 5)},
    ]
    return [kind() for kind in kinds for _ in range(60)] + [draw.choice(kinds)() for _ in range(60)]


@pytest.mark.parametrize("seed", range(20))
def test_the_pieces_of_an_array_hold_its_elements(monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(pieces, "PIECE_BYTES", draw.randint(1, 200))
    elements = draw.sample([*candidates(), *AWKWARD, [], {}, [[[1, 2], 3]], None], 100)
    array = memoryview(json.dumps(elements, indent=draw.choice([None, 1])).encode())
    parts = [json.loads(b"[%b]" % piece) for piece in pieces.array_pieces(array)]
    assert [element for part in parts for element in part] == elements


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (candidates(), 200),
        ({"id": APPS * 5, "price": [1, 1.0, None, 2.5] * 50, "installed": [APPS[:3]] * 200}, 200),
        ([], 200),
        ([*candidates(), {"price": 1}], 422),
        ([*candidates(), {"id": 1, "price": {}}], 422),
        ([*candidates(), [[[1]]], "app1"], 422),
        ({"id": APPS * 5, "price": [1] * 199 + [{}]}, 422),
        ({"id": APPS * 5, "price": [1] * 199}, 422),
        ({"id": APPS * 5, "price": 1}, 422),
        ("app1", 422),
    ],
)
def test_a_large_ranking_gets_the_same_answer_or_error(server, sent, status):
    body = {"context": {"user_id": "u17"}, "candidates": sent, "top_k": 250}
    small, large = both_ways(server, "/v1/rank", body)
    assert small == large
    assert small[0] == status


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (APPS * 15, 200),
        ([APPS[row % 37 : row % 37 + 3] for row in range(200)], 200),
        (APPS * 14, 422),
        ([APPS[:3]] * 100 + APPS[:3] * 100, 422),
    ],
)
def test_a_large_tensor_gets_the_same_answer_or_error(server, data, status):
    tensor = {"name": "installed", "shape": [200, 3], "datatype": "BYTES", "data": data}
    small, large = both_ways(server, "/v2/models/ranker/infer", {"inputs": [tensor]})
    assert small == large
    assert small[0] == status


def test_too_many_candidates_are_refused_before_all_are_parsed(server):
    error = server.http.post("/v1/rank", json={"candidates": APPS * 10_000}).json()["error"]
    assert error["code"] == "too_many_candidates"
    assert "or more were sent" in error["message"]


BULK = ["app1"] * 200_000


@pytest.mark.parametrize(
    ("body", "start"),
    [
        ({"candidates": APPS, "context": {"installed": BULK}}, "context: all but the candidates"),
        ({"candidates": APPS, "return": BULK}, "return: all but the candidates"),
        ({"candidates": ["app1", {"id": 1, "installed": BULK}]}, "candidates[1]: an element"),
        ({"candidates": [{"id": 1, "installed": BULK}, "app1"]}, "candidates[0]: an element"),
        ({"candidates": {"id": [1, 2], "installed": [[], BULK]}}, "candidates['installed'][1]: an"),
        ({"candidates": {f"c{n}": [] for n in range(100_000)}}, "candidates: there are over"),
        ({"candidates": [dict.fromkeys(["id", *range(50_000)], 1)] * 3}, "candidates: there are"),
    ],
    ids=["context", "return", "last", "first", "cell", "columns", "names"],
)
def test_a_part_that_cannot_be_parsed_in_steps_is_refused(server, body, start):
    answer = server.http.post("/v1/rank", json=body)
    assert answer.status_code == 422
    assert answer.json()["error"]["message"].startswith(start)


def test_a_row_of_a_tensor_is_limited_too(server):
    tensor = {"name": "installed", "shape": [1, 3], "datatype": "BYTES", "data": [BULK]}
    answer = server.http.post("/v2/models/ranker/infer", json={"inputs": [tensor]})
    assert answer.status_code == 422
    assert "over the limit of 1 MiB" in answer.json()["error"]


def test_a_context_and_candidates_just_under_the_limit_are_ranked(server):
    values = {"installed": [f"{number:0100}" for number in range(10_000)]}
    candidates = [{"id": app, **values} for app in APPS[:2]]
    body = {"context": values, "candidates": candidates, "budget_ms": 60_000}
    assert server.http.post("/v1/rank", json=body).json()["scored"] == 2


@pytest.mark.parametrize("body", [b'{"candidates": {"\xff": []}}', b'{"candidates": ["\xff"]}'])
def test_a_large_body_that_is_not_utf_8_is_a_400(server, body):
    assert server.http.post("/v1/rank", content=body + b" " * LARGE_BYTES).status_code == 400
