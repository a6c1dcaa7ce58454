"""The Open Inference Protocol's tensors, in JSON or binary, as lists of raw values."""

import math
import struct
from itertools import chain
from string import digits
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw

from widerank.errors import RequestError, quoted
from widerank.transports.http.bodies import MAX_LIST, MAX_TEXT, Text

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64", "INT8", "INT16", "INT32", "INT64",
    "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]

_T = TypeVar("_T")
_Data = list[_T | list[_T | None] | None]  # Flat, or a list for each row.
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "BOOL": msgspec.json.Decoder(_Data[bool]),
    "BYTES": msgspec.json.Decoder(_Data[Text]),
    "FP": msgspec.json.Decoder(_Data[float]),
    "INT": msgspec.json.Decoder(_Data[int]),
    "UINT": msgspec.json.Decoder(_Data[int]),
}
_length_at = struct.Struct("<I").unpack_from


class InputParameters(msgspec.Struct, frozen=True):
    binary_data_size: Count | None = None


class InputTensor(msgspec.Struct, gc=False):
    name: Annotated[str, Meta(max_length=1024, description="A column of the training log.")]
    shape: Annotated[list[Count], Meta(min_length=1, max_length=2)]
    datatype: Datatype
    parameters: InputParameters = InputParameters()
    data: Raw = msgspec.field(default_factory=Raw)


def values_of(tensor: InputTensor, binary: bytes) -> list[Any]:
    """A value for each row: a list, if the tensor has more than one column."""
    rows, width = (*tensor.shape, 1)[:2]
    try:
        if width > MAX_LIST:
            raise ValueError(f"rows of {width:,} values are over the limit of {MAX_LIST:,}")
        if tensor.parameters.binary_data_size is None:
            flat = _from_json(tensor)
        elif tensor.datatype == "BYTES":
            flat = _strings(binary, rows * width)
        else:
            flat = _numbers(binary, tensor.datatype)
        if len(flat) != rows * width:
            raise ValueError(f"it has {len(flat)} values, and the shape {tensor.shape}")
    except (ValueError, RecursionError) as error:
        cause = str(error)[:200]
        raise RequestError(
            f"input {quoted(tensor.name)}: {cause}; send data that fits its shape and datatype"
        ) from None
    return flat if width == 1 else [flat[row * width : (row + 1) * width] for row in range(rows)]


def _from_json(tensor: InputTensor) -> list[Any]:
    if not len(tensor.data):
        raise ValueError("it has neither data nor binary_data_size")
    values: list[Any] = _DECODERS[tensor.datatype.rstrip(digits)].decode(tensor.data)
    if list not in set(map(type, values)):
        return values
    if not all(isinstance(row, list) and [len(row)] == tensor.shape[1:] for row in values):
        raise ValueError(f"its rows are not of the shape {tensor.shape}")
    return list(chain.from_iterable(values))


def _numbers(binary: bytes, datatype: str) -> list[Any]:
    array = np.frombuffer(
        binary, np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")
    )
    values: list[Any] = array.tolist()
    if array.dtype.kind == "f" and np.isinf(array).any():
        # As text an infinity means the same, and survives the JSON of the impression log.
        return [str(value) if math.isinf(value) else value for value in values]
    return values


def _strings(binary: bytes, count: int) -> list[str]:
    """Each is four bytes of length, then UTF-8."""
    strings, end = [], 0
    try:
        for _ in range(count):
            start = end + 4
            end = start + _length_at(binary, end)[0]
            strings.append(binary[start:end].decode())
    except struct.error:
        end = -1
    if end != len(binary):
        raise ValueError(f"its {len(binary)} bytes are not {count} strings, each after its length")
    if len(binary) > MAX_TEXT and max(map(len, strings)) > MAX_TEXT:
        raise ValueError(f"a string is over the limit of {MAX_TEXT:,} characters")
    return strings
