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
