"""Input tensors as lists of raw values.

A small request's values are decoded at once. A large request's are decoded in pieces, so that
other requests are served between them.
"""

import math
import struct
from collections.abc import Iterator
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

Values = list[Any]
"""A tensor's, row after row. What decodes them raises `ValueError` for bad data."""
Pieces = Iterator[Values]
"""The same, a few thousand at a time. They are decoded as they are asked for."""

SMALL_BYTES = MAX_TEXT
"""The size of a small request, which therefore has no string that is too long."""
PIECE_BYTES = 8 << 10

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


class Tensor(Struct, gc=False):
    name: str
    shape: list[int]
    """Rows, and then columns. A scalar has neither, and counts as one row."""
    values: Values | Pieces


def rows_of(tensor: Tensor, flat: Values) -> Values:
    """From all of a tensor's values, one for each row: a list, unless it has just one column."""
    shape = tensor.shape
    if len(flat) != math.prod(shape):
        raise bad_data(tensor.name, f"it has {len(flat)} values, and the shape {shape}")
    if len(shape) < 2 or (width := shape[1]) == 1:
        return flat
    if not width:
        return [[]] * shape[0]
    _check_width(tensor, width)
    return [flat[start : start + width] for start in range(0, len(flat), width)]


def rows_in_steps(tensor: Tensor, pieces: Pieces) -> Steps[Values]:
    """As `rows_of`, for a large request."""
    shape, expected = tensor.shape, math.prod(tensor.shape)
    width = shape[1] if len(shape) > 1 else 1
    _check_width(tensor, width)
    rows: Values = []
    flat: Values = []
    count, strings = 0, StringPool()
    while (piece := _next_piece(tensor, pieces)) is not None:
        flat += strings.shared(piece) if count else piece
        count += len(piece)
        if count > expected:
            raise bad_data(tensor.name, f"it has more values than the shape {shape} holds")
        if width > 1:
            whole = len(flat) - len(flat) % width
            rows += [flat[start : start + width] for start in range(0, whole, width)]
            del flat[:whole]
        yield
    if count < expected:
        raise bad_data(tensor.name, f"it has {count} values, and the shape {shape}")
    return rows if width > 1 else rows_of(tensor, flat)


def bad_data(name: str, cause: object) -> RequestError:
    return RequestError(
        f"input {quoted(name)}: {str(cause)[:200]}; send data that fits its shape and datatype"
    )


def binary_values(binary: bytes, datatype: str) -> Values:
    """Decodes the form that HTTP calls binary data, and gRPC calls raw contents."""
    if datatype == "BYTES":
        return _strings(binary, 0, len(binary))[0]
    array = np.frombuffer(binary, _DTYPES[datatype])
    values: Values = array.tolist()
    return without_infinities(values) if array.dtype.kind == "f" else values


def binary_pieces(binary: bytes | memoryview, datatype: str) -> Pieces:
    binary, start = bytes(binary), 0
    while start < len(binary):
        stop = min(start + PIECE_BYTES, len(binary))
        if datatype == "BYTES":
            values, start = _strings(binary, start, stop)
            check_lengths(values)
        else:
            values, start = binary_values(binary[start:stop], datatype), stop
        yield values


def without_infinities(floats: list[float]) -> Values:
    """As text an infinity means the same, and survives the JSON of the impression log."""
    if any(map(math.isinf, floats)):
        return [str(value) if math.isinf(value) else value for value in floats]
    return floats


def check_lengths(strings: list[str]) -> None:
    if max(map(len, strings), default=0) > MAX_TEXT:
        raise ValueError(f"a string is over the limit of {MAX_TEXT:,} characters")


def _check_width(tensor: Tensor, width: int) -> None:
    if width > MAX_LIST:
        raise bad_data(tensor.name, f"rows of {width:,} values are over the limit of {MAX_LIST:,}")


def _next_piece(tensor: Tensor, pieces: Pieces) -> Values | None:
    try:
        return next(pieces, None)
    except RequestError:
        raise
    except (ValueError, RecursionError) as error:
        raise bad_data(tensor.name, error) from None


def _strings(binary: bytes, end: int, stop: int) -> tuple[list[str], int]:
    """Those that begin from `end` up to `stop`, and the last one's end. Each is four bytes of
    length, then UTF-8."""
    strings = []
    try:
        while end < stop:
            start = end + 4
            end = start + _length_at(binary, end)[0]
            strings.append(binary[start:end].decode())
        if end <= len(binary):
            return strings, end
    except struct.error:
        pass
    raise ValueError(f"its {len(binary)} bytes are not strings, each after its length")
