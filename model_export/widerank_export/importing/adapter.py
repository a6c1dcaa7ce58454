"""The nodes that make a model's own inputs out of the tensors that every version takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from widerank.features.encoder import Encoder, Field
from widerank.features.spec import MISSING
from widerank_export.graph.graph import Builder
from widerank_export.importing.feed import Wiring
from widerank_export.importing.matching import Slot


def model_inputs(
    wiring: Wiring, encoder: Encoder, whole: bool, build: Builder, tensors: Mapping[str, Value]
) -> dict[str, Value]:
    """By name. Each column is made apart from the others, so that it keeps its side.

    With `whole`, every input is repeated for each candidate, so that nothing can be split off.
    """
    inputs = {}
    for tensor, slots in wiring.layout.items():
        parts = []
        for slot in slots:
            field = encoder.fields[slot.column]
            make = _indices if field.codec.has_vocabulary else _numbers
            parts.append(make(build, wiring, slot, field, tensors[field.input], tensor.dtype))
        matrix = build.concat(parts)
        if whole:
            counts = [build.add("Shape", build.columns(x, 0, 1), end=1) for x in tensors.values()]
            rows = build.add("Concat", build.add("Max", *counts), build.integers(1), axis=0)
            matrix = build.add("Expand", matrix, rows)
        shape = tensor.shape_for(sum(slot.width for slot in slots))
        inputs[tensor.name] = matrix if len(shape) == 1 else build.reshape(matrix, *shape)
    return inputs


def _indices(
    build: Builder, wiring: Wiring, slot: Slot, field: Field, tensor: Value, dtype: np.dtype[Any]
) -> Value:
    """A table with an entry for each code, so that no code can be out of range."""
    options, indices = wiring.options, wiring.columns[slot.column].indices or {}
    missing = options.pad_index if slot.is_list else wiring.missing(slot.column, dtype)
    table = [
        missing,
        options.unknown_index,
        *map(indices.__getitem__, field.codec.vocabulary.tokens),
    ]
    codes = build.columns(tensor, field.columns.start, field.columns.stop)
    if slot.is_list and options.padding == "left":
        codes = _padded_on_the_left(build, codes, slot.width)
    return build.add("Gather", build.constant(table, dtype.type), codes)


def _padded_on_the_left(build: Builder, codes: Value, width: int) -> Value:
    """Rotates each row by its length."""
    given = build.add("Greater", codes, build.constant(MISSING, np.int32))
    lengths = build.add(
        "ReduceSum", build.add("Cast", given, to=ir.DataType.INT64), build.integers(1)
    )
    places = build.add("Add", lengths, build.integers(*range(width)))
    return build.add(
        "GatherElements", codes, build.add("Mod", places, build.integers(width)), axis=1
    )


def _numbers(
    build: Builder, wiring: Wiring, slot: Slot, field: Field, tensor: Value, dtype: np.dtype[Any]
) -> Value:
    flag = field.columns.stop - 1
    numbers = build.columns(tensor, field.columns.start, flag)
    if missing := wiring.missing(slot.column, dtype):
        given = build.add("Greater", build.columns(tensor, flag, flag + 1), build.constant(0))
        numbers = build.add("Where", given, numbers, build.constant(missing))
    if dtype == np.float32:
        return numbers
    return build.add("Cast", numbers, to=ir.DataType.from_numpy(dtype))
