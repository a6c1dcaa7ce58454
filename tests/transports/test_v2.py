"""The Open Inference Protocol, through Triton's own client and as raw HTTP."""

import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.utils import InferenceServerException

from tests.support.tensors import ranked, tensors_of

INFER = "/v2/models/ranker/infer"
APPS = ["app3", "é", "app1", "app3", "42"]


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def inputs(binary=True, **columns):
    return [
        triton.InferInput(*described).set_data_from_numpy(array, binary)
        for described, array in tensors_of(columns)
    ]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("ranker")
    assert client.is_model_ready("ranker", "1")
    assert not client.is_model_ready("ranker", "2")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("ranker")
    assert metadata == client.get_model_metadata("ranker", "1")
    assert {"name": "installed", "datatype": "BYTES", "shape": [-1, -1]} in metadata["inputs"]
    assert metadata["outputs"] == [{"name": "score", "datatype": "FP64", "shape": [-1]}]


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [None, True, False])
def test_scores_are_those_of_v1_in_the_order_sent(client, server, binary_in, binary_out):
    prices = np.array([[0], [1.99], [9.99], [4.99], [0]], np.float32)
    shared = {
        "user_id": ["u1"],
        "hour": np.array([7], np.uint8),
        "installed": [["app1", "app5", ""]],
    }
    tensors = inputs(binary_in, item_id=APPS, price=prices, **shared)
    outputs = None if binary_out is None else [triton.InferRequestedOutput("score", binary_out)]

    result = client.infer("ranker", tensors, "1" if binary_in else "", outputs, request_id="r 1")

    context = {"user_id": "u1", "hour": 7, "installed": ["app1", "app5"]}
    expected = ranked(server, context, item_id=APPS, price=prices[:, 0].tolist())
    assert result.as_numpy("score").tolist() == pytest.approx(expected, abs=1e-9)
    answer = result.get_response()
    assert (answer["id"], answer["model_version"]) == ("r 1", "1")
    assert ("data" in answer["outputs"][0]) == (binary_out is False)


@pytest.mark.parametrize(
    "columns",
    [
        {"user_id": ["u1", "u2", "nobody"], "item_id": ["app1", "app1", "app2"]},
        {"user_id": ["u1", "u1"], "item_id": [2**62, 7], "age": [30, 30]},
        {"item_id": ["app1", "app2"], "installed": [["app1", "app2"], ["app3", ""]]},
        {"item_id": ["app1", "app1"], "price": np.array([1, 8], np.float16), "hour": [True, False]},
    ],
)
def test_any_column_may_vary_by_row(client, server, columns):
    scores = client.infer("ranker", inputs(**columns)).as_numpy("score")

    plain = {name: np.asarray(values).tolist() for name, values in columns.items()}
    assert scores.tolist() == pytest.approx(ranked(server, {}, **plain), abs=1e-6)


def test_nan_is_missing_and_rows_need_no_id(client, server):
    scores = client.infer("ranker", inputs(price=[np.nan, np.inf])).as_numpy("score")

    expected = ranked(server, {}, item_id=[None, None], price=[None, 1e9])
    assert scores.tolist() == pytest.approx(expected, abs=1e-6)


def test_rows_cut_by_the_budget_sort_last(client):
    draw = np.random.default_rng(0)
    tensors = inputs(item_id=draw.integers(99, size=10_000), age=draw.integers(99, size=10_000))

    result = client.infer("ranker", tensors, parameters={"budget_ms": 0.001})

    scores, parameters = result.as_numpy("score"), result.get_response()["parameters"]
    cut = scores[scores < 0]
    assert parameters == {"scored": 10_000 - len(cut), "degraded": "budget"}
    assert len(set(cut)) == len(cut) > 0
    assert cut.min() >= -1
    assert result.get_output("score")["parameters"]["unscored_below"] == 0


PRICE = {"name": "price", "shape": [1], "datatype": "FP64", "data": [2.5]}


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": [PRICE], "parameters": None, "outputs": None, "id": None},
        {"inputs": [PRICE | {"parameters": None}]},
        {"inputs": [PRICE | {"parameters": {"content_type": "np"}}], "parameters": {"x": 1}},
        {"inputs": [PRICE], "outputs": [{"name": "score", "parameters": None}]},
        {"inputs": [PRICE], "outputs": [{"name": "score", "parameters": {"content_type": "np"}}]},
        {"inputs": [PRICE | {"shape": []}]},
        {"inputs": [PRICE | {"shape": [], "data": 2.5}]},
    ],
)
def test_every_form_that_the_protocol_allows_is_taken(server, body):
    answer = server.http.post(INFER, json=body).json()

    expected = ranked(server, {"price": 2.5}, item_id=[None])
    assert answer["outputs"] == [
        {"name": "score", "datatype": "FP64", "shape": [1], "data": pytest.approx(expected)}
    ]


def test_a_scalar_is_shared_by_all_rows(client, server):
    scores = client.infer("ranker", inputs(item_id=APPS, user_id="u1", hour=7)).as_numpy("score")

    expected = ranked(server, {"user_id": "u1", "hour": 7}, item_id=APPS)
    assert scores.tolist() == pytest.approx(expected, abs=1e-9)


def test_the_documented_example_works(server):
    path = "/v2/models/{model}/infer"
    operation = server.http.get("/openapi.json").json()["paths"][path]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]

    answer = server.http.post(
        path.format(model=operation["parameters"][0]["example"]), json=example
    )

    assert len(set(answer.json()["outputs"][0]["data"])) == 5


def test_the_servers_metadata_may_be_asked_for_with_a_slash(server):
    assert server.http.get("/v2/").json() == server.http.get("/v2").json()


@pytest.mark.parametrize(
    ("model", "columns", "options", "message"),
    [
        ("other", {"price": [1]}, {}, "no model 'other'"),
        ("ranker", {"price": [1]}, {"model_version": "9"}, "not live"),
        ("ranker", {"prise": [1]}, {}, "did you mean 'price'"),
        ("ranker", {"price": ["dear"]}, {}, "expected a number"),
        ("ranker", {"price": [1, 2], "age": [1, 2, 3]}, {}, "2 and 3 rows"),
        ("ranker", {"item_id": [1.0]}, {}, "BYTES or integers"),
        ("ranker", {"item_id": range(10_001)}, {}, "the limit is 10,000"),
        ("ranker", {"price": [1]}, {"outputs": [triton.InferRequestedOutput("p")]}, "no output"),
        (
            "ranker",
            {"price": [1]},
            {"outputs": [triton.InferRequestedOutput("score", class_count=2)]},
            "classification is not supported",
        ),
        ("ranker", {"price": [1]}, {"request_compression_algorithm": "gzip"}, "compressed"),
    ],
)
def test_the_client_can_read_errors(client, model, columns, options, message):
    with pytest.raises(InferenceServerException, match=message):
        client.infer(model, inputs(**columns), **options)


def test_a_key_guards_all_but_health(models, serve):
    server = serve(models, env={"WIDERANK_API_KEY": "sesame"})
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_ready()
        assert client.is_model_ready("ranker", "1")
        with pytest.raises(InferenceServerException, match="API key"):
            client.get_model_metadata("ranker")
        with pytest.raises(InferenceServerException, match="API key"):
            client.infer("ranker", inputs(price=[1]))
        result = client.infer(
            "ranker", inputs(price=[1]), headers={"Authorization": "Bearer sesame"}
        )
    assert result.as_numpy("score").shape == (1,)
    for path in ("/v1/explain", "/v1/feedback", "/console/example", "/console/versions"):
        assert server.http.post(path, json={}).status_code == 401


@st.composite
def bodies(draw):
    """A request whose parts seldom agree with each other."""
    count = st.sampled_from([0, 1, 1, 2, 2, 2**40])
    tensor = {
        "name": draw(st.sampled_from(["item_id", "user_id", "price", "installed", ""])),
        "datatype": draw(st.sampled_from(["BYTES", "BYTES", "FP32", "INT8", "BOOL", "BF16"])),
        "shape": draw(st.lists(count, max_size=2)),
    }
    pieces = st.sampled_from([struct.pack("<I", 1) + b"a", b"\xff" * 4, b"\0" * 4, b"\1"])
    binary = b"".join(draw(st.lists(pieces, max_size=3)))
    if binary:
        tensor["parameters"] = {"binary_data_size": len(binary) - draw(st.sampled_from([0, 0, 1]))}
    else:
        value = st.sampled_from(["a", 1, 1.5, None, True, 10**400, ["a"], [1, 2], [], {}])
        tensor["data"] = draw(st.lists(value, max_size=2))
    head = json.dumps({"inputs": [tensor]}).encode()
    return head + binary, draw(st.sampled_from([len(head)] * 8 + [-1, 10**30]))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(bodies())
def test_no_body_gives_a_500(server, sent):
    body, length = sent
    headers = {"Inference-Header-Content-Length": str(length)}

    answer = server.http.post(INFER, content=body, headers=headers)

    assert answer.status_code < 500
    assert answer.status_code == 200 or isinstance(answer.json()["error"], str)
