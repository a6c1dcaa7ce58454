import json
import socket

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.server import wait_for

CONTEXT = {"user_id": "u17", "device": "phone", "installed": ["app1", "app5"]}


def failure(answer, status):
    assert answer.status_code == status, answer.text
    assert len(answer.content) < 600
    assert answer.json()["error"].keys() == {"code", "message"}
    return answer.json()["error"]["message"]


def test_http_answers_as_python_does(server, ranker):
    candidates = ["app1", 42, 2**70, {"id": "app3", "price": 1.99}]
    answer = server.rank(candidates, CONTEXT, top_k=3)
    expected = msgspec.to_builtins(ranker.rank(CONTEXT, candidates, top_k=3))
    varying = {"request_id": answer["request_id"], "took_ms": answer["took_ms"]}
    assert answer == expected | varying
    assert answer["unknown_ids"] == [42, 2**70]


def test_the_most_candidates_are_all_scored(server):
    answer = server.rank([f"app{n % 50}" for n in range(10_000)], CONTEXT)
    assert (answer["scored"], len(answer["items"]), answer["degraded"]) == (10_000, 10_000, [])


def test_objects_are_read_alike_whatever_shape_the_last_request_had(server, ranker):
    uniform = [{"id": n, "price": n % 9, "category": "news"} for n in range(200)]
    renamed = [{"category": "games", "id": n, "Price": 1} for n in range(200)]
    fewer, more = {"id": "app1", "price": 1}, uniform[0] | {"device": "tv"}
    for candidates in (uniform, uniform, [*uniform, fewer], [*uniform, more], renamed, renamed):
        expected = msgspec.to_builtins(ranker.rank(CONTEXT, candidates).items)
        assert server.rank(candidates, CONTEXT)["items"] == expected
    body = {"candidates": [*renamed, renamed[0] | {"Price": {}}]}
    assert "candidates[200]['Price']" in failure(server.http.post("/v1/rank", json=body), 422)


def test_a_short_budget_gives_a_marked_answer(server):
    before = server.metric("widerank_degraded_total", reason="budget")
    body = {"candidates": [f"app{n % 40}" for n in range(5000)], "budget_ms": 0.01}
    # A busy test machine may be seen, rightly, as overloaded.
    answer = wait_for(lambda: server.http.post("/v1/rank", json=body).json().get("items"))
    assert answer[0]["score"] > 0
    assert answer[-1]["score"] is None
    assert server.metric("widerank_degraded_total", reason="budget") == before + 1


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"", 400, "JSON"),
        (b'{"candidates": [', 400, "JSON"),
        (b'{"candidates": ["\xff"]}', 400, "UTF-8"),
        (b'{"candidates": ["\\ud800"]}', 400, "JSON"),
        (b'{"candidates": [], "context": {"age": NaN}}', 400, "JSON"),
        (b'{"candidates": [], "context": {"age": 1e999}}', 422, "age"),
        (b"[]", 422, "object"),
        (b"{}", 422, "candidates"),
        (b'{"candidates": [], "topk": 1}', 422, "topk"),
        (b'{"candidates": [], "user_id": 1}', 422, "context (the user's id"),
        (b'{"candidates": [], "context": {"install": 1}}', 422, "did you mean 'installed'"),
        (b'{"candidates": [], "rules": [{"cap": "a", "max": 1}]}', 422, "cap and most"),
        (b'{"candidates": [], "top_k": 0}', 422, "top_k"),
        (b'{"candidates": [], "budget_ms": 60001}', 422, "budget_ms"),
        (b'{"candidates": [1.5]}', 422, "candidates[0]"),
        (b'{"candidates": [{"id": null}]}', 422, "candidates[0]"),
        (b'{"candidates": [1, {"id": 1, "price": {}}]}', 422, "candidates[1]['price']"),
        (b'{"candidates": {"id": [1], "price": 2}}', 422, "price"),
        (b'{"candidates": [], "context": {"devcie": "tv"}}', 422, "did you mean 'device'"),
        (b'{"candidates": [], "context": {"age": ' + b"[" * 100_000, 422, "context"),
        (b'{"candidates": [%s]}' % (b"9" * 5000), 422, "candidates"),
        (b'{"candidates": ["%s"]}' % (b"x" * 1025), 422, "1024"),
        (b'{"candidates": [], "context": {"device": "%s"}}' % (b"x" * 70_000), 422, "65536"),
        (b'{"candidates": [], "context": {"%s": 1}}' % (b"x" * 70_000), 422, "not a known"),
        (b'{"candidates": [], "context": {"installed": [1%s]}}' % (b",1" * 10_000), 422, "10000"),
        (b'{"candidates": [1%s]}' % (b",1" * 10_000), 422, "10,000"),
        (b'{"candidates": [1%s]}' % (b",1" * 2_500_000), 413, "2,500,000 values"),
        (b'{"candidates": [{}%s]}' % (b",{}" * 200_000), 413, "200,000 objects"),
        (b" " * (17 << 20), 413, "16 MiB"),
    ],
    ids=lambda value: value[:40].decode(errors="replace") if isinstance(value, bytes) else "",
)
def test_a_bad_body_is_refused_by_name(server, body, status, named):
    assert named in failure(server.http.post("/v1/rank", content=body), status)


def test_a_chunked_body_has_the_same_limit(server):
    chunks = (b" " * (1 << 20) for _ in range(17))
    assert "16 MiB" in failure(server.http.post("/v1/rank", content=chunks), 413)


def test_wrong_paths_and_methods_answer_in_the_same_form(server):
    failure(server.http.get("/v1/rnak"), 404)
    failure(server.http.get("/v1/rank"), 405)


names = st.sampled_from(
    ["id", "user_id", "item_id", "age", "installed", "device", "price", "", "?"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(names, values, max_size=3)
bodies = st.fixed_dictionaries(
    {"candidates": values | st.lists(objects.map(lambda each: {"id": 1} | each), max_size=3)},
    optional={"context": objects, "top_k": st.integers() | values},
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(bodies, st.none() | st.tuples(st.integers(0, 60), st.binary(max_size=2)))
def test_no_body_gives_a_500(server, body, damage):
    data = json.dumps(body).encode()
    if damage:
        data = data[: damage[0]] + damage[1] + data[damage[0] + 1 :]
    answer = server.http.post("/v1/rank", content=data)
    assert answer.status_code in (200, 400, 422)
    if answer.status_code == 200:
        assert all(0 < item["score"] < 1 for item in answer.json()["items"])


def test_the_documented_example_works(server):
    operation = server.http.get("/openapi.json").json()["paths"]["/v1/rank"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    answer = server.http.post("/v1/rank", json=example).json()
    assert (len(answer["items"]), answer["unknown_ids"]) == (3, [])
    assert server.http.get("/docs").status_code == 200


def test_a_request_that_never_finishes_arriving_is_cut_off(serve, models):
    server = serve(models, "--read-timeout-s", 0.2)
    head = b"POST /v1/rank HTTP/1.1\r\nhost: x\r\n"
    for start in (head, head + b"content-length: 99\r\n\r\n{"):
        with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
            connection.sendall(start)
            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")
    assert server.rank(["app1"])["scored"] == 1


@pytest.mark.parametrize(
    "candidates", [[{"item_id": "app1"}, "app2"], {"item_id": ["app1", "app2"]}]
)
def test_the_logs_name_for_the_item_is_a_candidates_id(server, candidates):
    assert server.rank(candidates)["items"] == server.rank(["app1", "app2"])["items"]


def test_the_label_in_a_request_is_called_the_label(server):
    answer = server.http.post("/v1/rank", json={"context": {"click": 1}, "candidates": ["app1"]})
    assert answer.status_code == 422
    assert "'click' is the label" in answer.json()["error"]["message"]
