"""Inference over gRPC, through Triton's own client and its generated stub."""

import struct

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2 import ModelInferRequest

from tests.support.grpc_calls import INFER, PRICE, inputs, refusal, typed
from tests.support.journal import records
from tests.support.server import wait_for
from tests.support.tensors import ranked

APPS = ["app3", "é", "app1", "app3", "42"]


def test_health_and_metadata_are_those_of_http(client, server):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("ranker")
    assert client.is_model_ready("ranker", "1")
    assert not client.is_model_ready("late")
    assert client.get_server_metadata(as_json=True) == server.http.get("/v2").json()
    expected = service_pb2.ModelMetadataResponse(**server.http.get("/v2/models/goals").json())
    assert client.get_model_metadata("goals") == client.get_model_metadata("goals", "1") == expected


def test_scores_are_those_of_http_in_the_order_sent(client, server):
    prices = np.array([[0], [1.99], [np.nan], [4.99], [0]], np.float32)
    shared = {"user_id": "u1", "hour": np.array([7], np.uint8), "installed": [["app1", "app5", ""]]}
    tensors = inputs(item_id=APPS, price=prices, **shared)

    result = client.infer("ranker", tensors, request_id="r 1")

    context = {"user_id": "u1", "hour": 7, "installed": ["app1", "app5"]}
    sent = [None if np.isnan(price) else price for price in prices[:, 0].tolist()]
    expected = ranked(server, context, item_id=APPS, price=sent)
    assert result.as_numpy("score").tolist() == pytest.approx(expected, abs=1e-9)
    answer = result.get_response()
    assert (answer.id, answer.model_name, answer.model_version) == ("r 1", "ranker", "1")
    assert answer.parameters["scored"].int64_param == 5
    assert len(answer.parameters["request_id"].string_param) == 32


@pytest.mark.parametrize(
    ("datatype", "field"),
    [
        ("INT8", "int_contents"),
        ("INT64", "int64_contents"),
        ("UINT16", "uint_contents"),
        ("UINT64", "uint64_contents"),
        ("FP32", "fp32_contents"),
        ("FP64", "fp64_contents"),
        ("BOOL", "bool_contents"),
    ],
)
def test_typed_contents_get_typed_scores(stub, server, datatype, field):
    prices = [True, False] * 2 if datatype == "BOOL" else [0, 1, 5, 9]
    tensors = [
        typed("item_id", "BYTES", "bytes_contents", [app.encode() for app in APPS[:4]]),
        typed("installed", "BYTES", "bytes_contents", [b"app1", b"app5"], [1, 2]),
        typed("price", datatype, field, prices),
    ]

    answer = stub.ModelInfer(ModelInferRequest(inputs=tensors))

    expected = ranked(server, {"installed": ["app1", "app5"]}, item_id=APPS[:4], price=prices)
    assert list(answer.outputs[0].contents.fp64_contents) == pytest.approx(expected, abs=1e-9)
    assert (answer.model_name, list(answer.raw_output_contents)) == ("ranker", [])


def test_typed_contents_may_ask_for_raw_scores(stub):
    plain = stub.ModelInfer(ModelInferRequest(inputs=[PRICE]))
    parameters = {"binary_data_output": {"bool_param": True}}
    raw = stub.ModelInfer(ModelInferRequest(inputs=[PRICE], parameters=parameters))
    assert raw.raw_output_contents == [struct.pack("<d", *plain.outputs[0].contents.fp64_contents)]


@pytest.mark.parametrize("user", ["u1", "nobody"])
def test_an_answer_says_when_its_user_is_unknown(client, server, user):
    over_grpc = client.infer("ranker", inputs(user_id=user)).get_response().parameters
    body = {"inputs": [{"name": "user_id", "datatype": "BYTES", "shape": [], "data": user}]}
    over_http = server.http.post("/v2/models/ranker/infer", json=body).json()["parameters"]
    said = over_grpc["unknown_user"].bool_param, over_http.get("unknown_user", False)
    assert said == (user == "nobody",) * 2


def test_each_head_is_an_output(client, server):
    every = client.infer("goals", inputs(item_id=["app1"]))
    like = client.infer(
        "goals", inputs(item_id=["app1"]), "", [triton.InferRequestedOutput("like")]
    )

    (item,) = server.rank(["app1"], model="goals")["items"]
    found = {output.name: every.as_numpy(output.name)[0] for output in every.get_response().outputs}
    assert found == pytest.approx({"score": item["score"], **item["scores"]}, abs=1e-9)
    assert [output.name for output in like.get_response().outputs] == ["like"]


def test_a_large_request_is_parsed_in_steps_to_the_same_scores(client, stub):
    apps = np.random.default_rng(0).integers(40, size=(5000, 40)).astype(str)
    apps = np.char.add("app", apps)
    contents = [app.encode() for app in apps.ravel()]
    request = ModelInferRequest(
        inputs=[typed("installed", "BYTES", "bytes_contents", contents, apps.shape)]
    )
    assert request.ByteSize() > 1 << 20

    scores = stub.ModelInfer(request).outputs[0].contents.fp64_contents

    expected = client.infer("ranker", inputs(installed=apps[-20:])).as_numpy("score")
    assert scores[-20:] == pytest.approx(expected.tolist(), abs=1e-6)


def test_rows_cut_by_the_budget_are_marked(client):
    tensors = inputs(item_id=np.arange(10_000))

    result = client.infer("ranker", tensors, parameters={"budget_ms": 0.001}, client_timeout=60)

    scores, answer = result.as_numpy("score"), result.get_response()
    assert answer.parameters["degraded"].string_param == "budget"
    assert answer.parameters["scored"].int64_param == (scores >= 0).sum() < 10_000
    assert answer.outputs[0].parameters["unscored_below"].HasField("double_param")


def test_a_call_is_logged_and_counted_as_a_request_is(stub, server, folder):
    apps = typed("item_id", "BYTES", "bytes_contents", [b"app1", b"app2", b"app3"])
    request = ModelInferRequest(
        model_name="goals", inputs=[apps], parameters={"top_k": {"int64_param": 2}}
    )

    def count(outcome):
        return server.metric("widerank_requests_total", outcome=outcome, model_name="goals")

    before = count("ok"), count("invalid")
    answer = stub.ModelInfer(request, metadata=[("x-request-id", "page-1")])
    error = refusal(stub.ModelInfer, ModelInferRequest(model_name="goals"))

    assert answer.id == "page-1"
    assert dict(error.trailing_metadata())["x-request-id"]
    assert (count("ok"), count("invalid")) == (before[0] + 1, before[1] + 1)
    (line,) = wait_for(lambda: [at for at in server.logs() if at.get("request_id") == "page-1"])
    expected = {"path": INFER, "status": 200, "model": "goals", "version": 1, "candidates": 3}
    assert expected.items() <= line.items()

    def impressions():
        logs = {path.parent for path in (folder / "logs").rglob("impressions-*")}
        lines = [line for log in logs for line in records(log, "impressions")]
        return [line for line in lines if line["request_id"] == "page-1"]

    best = sorted(answer.outputs[0].contents.fp64_contents, reverse=True)[:2]
    assert wait_for(impressions)[0]["scores"] == best
