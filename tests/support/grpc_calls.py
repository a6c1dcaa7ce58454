"""Inputs for calls over gRPC, and their errors."""

import grpc
import pytest
import tritonclient.grpc as triton

from tests.support.tensors import tensors_of

INFER = "/inference.GRPCInferenceService/ModelInfer"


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
