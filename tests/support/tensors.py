"""Inputs for Triton's clients, and the scores that they should get."""

import numpy as np
from tritonclient.utils import np_to_triton_dtype


def tensors_of(columns):
    """For each column, the arguments of an `InferInput`, and its array."""
    for name, values in columns.items():
        array = np.asarray(values)
        array = array.astype(object) if array.dtype.kind == "U" else array
        yield (name, array.shape, np_to_triton_dtype(array.dtype)), array


def ranked(server, context, **columns):
    """What /v1/rank gives for these rows, in their order."""
    count = len(next(iter(columns.values())))
    items = server.rank({"id": list(range(count)), **columns}, context)["items"]
    return [item["score"] for item in sorted(items, key=lambda item: item["id"])]
