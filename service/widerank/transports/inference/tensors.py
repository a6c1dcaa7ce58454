"""Input tensors as lists of raw values."""

import math
import struct
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, get_args

import numpy as np
from msgspec import Meta, Struct

from widerank.errors import RequestError, quoted
from widerank.serving.parsing import Steps
from widerank.transports.limits import MAX_LIST, MAX_TEXT
from widerank.transports.strings import StringPool

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64", "INT8", "INT16", "INT32", "INT64",
    "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip
Count = Annotated[int, Meta(ge=0, lt=1 << 62)]

Pieces = Iterator[list[Any]]
"""A tensor's values, row after row, a few thousand at a time. They are decoded as they are asked
for, and data that cannot be decoded raises a `ValueError` then."""

PIECE_VALUES = 4096
_FEW_VALUES = 16  # A tensor of so many is not worth a step of its own.
_DTYPES = {
    name: np.dtype(name.lower().replace("fp", "float")).newbyteorder("<")
    for name in get_args(Datatype)
    if name != "BYTES"
}
_length_at = struct.Struct("<I").unpack_from


class TensorHeader(Struct, gc=False):
    name: Annotated[str, Meta(max_length=1024, description="A column of the training log.")]
    shape: Annotated[list[Count], Meta(max_length=2)]
    datatype: Datatype


class Tensor:
    __slots__ = ("name", "pieces", "rows", "shape", "width")

    def __init__(self, name: str, shape: list[int], pieces: Pieces) -> None:
        self.name, self.shape, self.pieces = name, shape, pieces
        self.rows = shape[0] if shape else 1  # A scalar counts as one row.
        self.width = shape[1] if len(shape) > 1 else 1


def values_of(tensor: Tensor) -> Steps[list[Any]]:
    """A value for each row: a list, if the tensor has more than one column."""
    rows, width = tensor.rows, tensor.width
    values: list[Any] = []
    flat: list[Any] = []
    count, strings = 0, StringPool()
    try:
        if width > MAX_LIST:
            raise ValueError(f"rows of {width:,} values are over the limit of {MAX_LIST:,}")
        for piece in tensor.pieces:
            flat += strings.shared(piece) if count else piece
            count += len(piece)
            if count > rows * width:
                raise ValueError(f"it has more values than the shape {tensor.shape} holds")
            if width > 1:
                whole = len(flat) - len(flat) % width
                values += [flat[start : start + width] for start in range(0, whole, width)]
                del flat[:whole]
            if count > _FEW_VALUES:
                yield
        if count < rows * width:
            raise ValueError(f"it has {count} values, and the shape {tensor.shape}")
    except (ValueError, RecursionError) as error:
        cause = str(error)[:200]
        raise RequestError(
            f"input {quoted(tensor.name)}: {cause}; send data that fits its shape and datatype"
        ) from None
    if not width:
        return [[] for _ in range(rows)]
    return flat if width == 1 else values


def binary_pieces(binary: bytes | memoryview, datatype: str, shape: Iterable[int]) -> Pieces:
    """Decodes the form that HTTP calls binary data, and gRPC calls raw contents."""
    if datatype == "BYTES":
        return _strings(bytes(binary), math.prod(shape))
    return _numbers(binary, datatype)


def without_infinities(floats: list[float]) -> list[Any]:
    """As text an infinity means the same, and survives the JSON of the impression log."""
    if any(map(math.isinf, floats)):
        return [str(value) if math.isinf(value) else value for value in floats]
    return floats


def check_lengths(strings: list[str]) -> None:
    if max(map(len, strings)) > MAX_TEXT:
        raise ValueError(f"a string is over the limit of {MAX_TEXT:,} characters")


def _numbers(binary: bytes | memoryview, datatype: str) -> Pieces:
    array = np.frombuffer(binary, _DTYPES[datatype])
    for start in range(0, len(array), PIECE_VALUES):
        piece = array[start : start + PIECE_VALUES].tolist()
        yield without_infinities(piece) if array.dtype.kind == "f" else piece


def _strings(binary: bytes, count: int) -> Pieces:
    """Each is four bytes of length, then UTF-8."""
    end = 0
    try:
        for first in range(0, count, PIECE_VALUES):
            strings = []
            for _ in range(min(PIECE_VALUES, count - first)):
                start = end + 4
                end = start + _length_at(binary, end)[0]
                strings.append(binary[start:end].decode())
            if len(binary) > MAX_TEXT:
                check_lengths(strings)
            yield strings
    except struct.error:
        end = -1
    if end != len(binary):
        raise ValueError(f"its {len(binary)} bytes are not {count} strings, each after its length")
