"""Calls that are refused, each with its status code and its cause."""

import numpy as np
import pytest
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc.service_pb2 import ModelInferRequest
from tritonclient.utils import InferenceServerException

from tests.support.grpc_calls import INFER, PRICE, inputs, refusal, typed
from tests.support.server import wait_for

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
