"""Inference over gRPC, through Triton's own client and its generated stub."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from tritonclient.utils import InferenceServerException

from loadtest.benchmarks.reference.heads import give_heads
from tests.support.journal import records
from tests.support.server import Server, wait_for
from tests.support.tensors import ranked, tensors_of
from widerank.transports.grpc import schema

APPS = ["app3", "é", "app1", "app3", "42"]
INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("grpc")


@pytest.fixture(scope="module")
def server(models, folder):
    """Its models are `ranker`, `goals` with three heads, and `late`, which cannot be loaded."""
    give_heads(shutil.copytree(models, folder / "goals") / "1")
    named = (f"ranker={models}", f"goals={folder}/goals", f"late={folder}/late")
    options = ("--grpc-port", 0, "--log-dir", folder / "logs", "--max-body-mb", 4)
    server = Server(folder, *named, *options)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        yield client


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return GRPCInferenceServiceStub(channel)


def inputs(**columns):
    return [
        triton.InferInput(*described).set_data_from_numpy(array)
        for described, array in tensors_of(columns)
    ]


def typed(name, datatype, field, values, shape=None):
    shape = [len(values)] if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "contents": {field: values}}


PRICE = typed("price", "FP64", "fp64_contents", [2.5])


def refusal(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value


def test_the_compiled_schema_is_current_and_agrees_with_the_clients(tmp_path):
    folder = Path(schema.__file__).parent
    arguments = [f"-I{folder}", f"-o{tmp_path}/new", "health.proto", "inference.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)
    paths = (tmp_path / "new", folder / "services.binpb")
    new, stored = (FileDescriptorSet.FromString(path.read_bytes()) for path in paths)
    assert new == stored

    def fields(message):
        return {
            field.name: (field.number, field.type, field.is_repeated)
            + ((fields(field.message_type),) if field.message_type else ())
            for field in message.fields
        }

    for name, ours in GetMessages(stored.file).items():
        theirs = getattr(service_pb2 if name.startswith("inference") else health_pb2, ours.__name__)
        assert fields(ours.DESCRIPTOR) == fields(theirs.DESCRIPTOR)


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


INVALID = StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"model_name": "other"}, StatusCode.NOT_FOUND, "no model 'other'"),
        ({"model_version": "9"}, StatusCode.NOT_FOUND, "not live"),
        ({"model_name": "late"}, StatusCode.UNAVAILABLE, "no version loaded"),
        ({"inputs": []}, INVALID, "at least one input"),
        ({"inputs": [PRICE | {"name": "prise"}]}, INVALID, "did you mean 'price'"),
        ({"inputs": [PRICE, PRICE]}, INVALID, "given twice"),
        ({"inputs": [PRICE | {"datatype": "BF16"}]}, INVALID, "input 'price': datatype: Invalid"),
        ({"inputs": [PRICE | {"datatype": "FP32"}]}, INVALID, "belong in fp32_contents"),
        ({"inputs": [PRICE | {"datatype": "FP16"}]}, INVALID, "belong in raw_input_contents"),
        ({"inputs": [PRICE | {"shape": [-1]}]}, INVALID, "input 'price': shape[0]: Expected"),
        ({"inputs": [PRICE | {"shape": [1, 1, 1]}]}, INVALID, "length <= 2"),
        ({"inputs": [PRICE | {"shape": [2]}]}, INVALID, "it has 1 values"),
        ({"inputs": [PRICE | {"shape": [10_001]}]}, INVALID, "the limit is 10,000"),
        ({"inputs": [PRICE | {"shape": [9999, 9999]}]}, StatusCode.RESOURCE_EXHAUSTED, "values"),
        ({"inputs": [typed("country", "BYTES", "bytes_contents", [b"\xff"])]}, INVALID, "utf-8"),
        ({"raw_input_contents": [b"", b""]}, INVALID, "one for each input"),
        ({"raw_input_contents": [bytes(8)]}, INVALID, "both contents and raw"),
        ({"raw_input_contents": [bytes(4 << 20)]}, StatusCode.RESOURCE_EXHAUSTED, "over 4 MiB"),
        ({"parameters": {"top_k": {"string_param": "3"}}}, INVALID, "parameters.top_k: Expected"),
        ({"parameters": {"budget_ms": {"double_param": np.nan}}}, INVALID, "budget_ms"),
        ({"id": "x" * 2000}, INVALID, "id: Expected"),
        ({"outputs": [{"name": "p"}]}, INVALID, "no output 'p'"),
        (
            {"outputs": [{"name": "score", "parameters": {"classification": {"int64_param": 2}}}]},
            INVALID,
            "classification is not supported",
        ),
    ],
)
def test_an_error_has_its_code_and_cause(stub, fields, code, message):
    error = refusal(stub.ModelInfer, ModelInferRequest(**{"inputs": [PRICE], **fields}))
    assert (error.code(), message in error.details()) == (code, True), error.details()


def test_an_unknown_method_is_not_quoted_in_the_log(server, channel):
    error = refusal(channel.unary_unary("/users/u17"), b"")

    request_id = dict(error.trailing_metadata())["x-request-id"]
    (line,) = wait_for(lambda: [at for at in server.logs() if at.get("request_id") == request_id])
    assert line["path"] == "(unknown)"


def test_what_is_not_a_request_is_refused(channel, client):
    for broken in (b"\xff\xff", b"\x2a\x01\xff"):  # The second within an input.
        assert "not a valid" in refusal(channel.unary_unary(INFER), broken).details()
    for messages in ([], [b"", b""]):
        assert "one whole message" in refusal(channel.stream_unary(INFER), iter(messages)).details()
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*compressed"):
        client.infer("ranker", inputs(price=[1] * 99), compression_algorithm="gzip")
    with pytest.raises(InferenceServerException, match="UNIMPLEMENTED"):
        client.get_inference_statistics()


@pytest.mark.parametrize(
    "message",
    [
        b"\x2a\0" * 10**6,
        b"\x0a\0" * 10**6,
        ModelInferRequest(inputs=[PRICE | {"shape": [1] * 10**6}]).SerializeToString(),
        ModelInferRequest(inputs=[PRICE], outputs=[{"name": "x" * 10**6}]).SerializeToString(),
    ],
    ids=["inputs", "names", "shape", "outputs"],
)
def test_a_message_that_would_take_long_to_parse_is_refused(channel, message):
    error = refusal(channel.unary_unary(INFER), message)
    assert (error.code(), "256 KiB" in error.details()) == (StatusCode.RESOURCE_EXHAUSTED, True)


@pytest.mark.parametrize(
    ("tensor", "raw", "message"),
    [
        (typed("price", "FP64", "fp64_contents", [1] * 9999, [2]), [], "more values than"),
        (typed("price", "FP32", "fp64_contents", [1] * 9999), [], "belong in fp32_contents"),
        (typed("country", "BYTES", "bytes_contents", [b"x" * 70_000]), [], "over the limit"),
        (PRICE, [bytes(80_000)], "both contents and raw"),
        ({"name": "price", "datatype": "FP64", "shape": [9999]}, [bytes(79_984)], "9998 values"),
        ({"name": "country", "datatype": "BYTES", "shape": [1]}, [b"x" * 70_000], "not strings"),
    ],
)
def test_a_large_requests_bad_values_are_explained_too(stub, tensor, raw, message):
    error = refusal(stub.ModelInfer, ModelInferRequest(inputs=[tensor], raw_input_contents=raw))
    assert (error.code(), message in error.details()) == (INVALID, True), error.details()


_SIZES = st.sampled_from([-1, 0, 1, 1, 2, 2, 2**40])
_CONTENTS = [
    {},
    {"bytes_contents": [b"a", b""]},
    {"fp32_contents": [np.inf]},
    {"int_contents": [1]},
]
_TENSORS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["item_id", "user_id", "price", "installed", ""]),
        "datatype": st.sampled_from(["BYTES", "BYTES", "FP32", "INT8", "BOOL", ""]),
        "shape": st.lists(_SIZES, max_size=2),
        "contents": st.sampled_from(_CONTENTS),
    }
)
_RAW = st.lists(st.sampled_from([b"\1\0\0\0a", b"\xff" * 4, b"\0" * 4, b"\1"]), max_size=2)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(_TENSORS, min_size=1, max_size=2), st.lists(_RAW.map(b"".join), max_size=1))
def test_no_message_gives_an_internal_error(stub, tensors, raw):
    call = stub.ModelInfer.future(ModelInferRequest(inputs=tensors, raw_input_contents=raw))
    assert call.code() in (StatusCode.OK, INVALID, StatusCode.RESOURCE_EXHAUSTED), call.details()
