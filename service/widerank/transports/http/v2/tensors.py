"""The Open Inference Protocol's tensors, in JSON or binary, as lists of raw values."""

import math
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from string import digits
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Raw

from widerank.errors import RequestError, quoted
from widerank.serving.parsing import Steps
from widerank.transports.http.bodies import MAX_LIST, MAX_TEXT, Text
from widerank.transports.http.pieces import PIECE_BYTES, StringPool, array_pieces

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
_PIECE_VALUES = 4096
_length_at = struct.Struct("<I").unpack_from


class InputParameters(msgspec.Struct, frozen=True):
    binary_data_size: Count | None = None


class InputTensor(msgspec.Struct, gc=False):
    name: Annotated[str, Meta(max_length=1024, description="A column of the training log.")]
    shape: Annotated[list[Count], Meta(min_length=1, max_length=2)]
    datatype: Datatype
    parameters: InputParameters = InputParameters()
    data: Raw = msgspec.field(default_factory=Raw)


def values_of(tensor: InputTensor, binary: memoryview) -> Steps[list[Any]]:
    """A value for each row: a list, if the tensor has more than one column."""
    rows, width = (*tensor.shape, 1)[:2]
    values: list[Any] = []
    flat: list[Any] = []
    count, strings = 0, StringPool()
    try:
        if width > MAX_LIST:
            raise ValueError(f"rows of {width:,} values are over the limit of {MAX_LIST:,}")
        for piece in _pieces(tensor, binary, rows * width):
            flat += strings.shared(piece) if count else piece
            count += len(piece)
            if width > 1:
                whole = len(flat) - len(flat) % width
                values += [flat[start : start + width] for start in range(0, whole, width)]
                del flat[:whole]
            yield
        if count != rows * width:
            raise ValueError(f"it has {count} values, and the shape {tensor.shape}")
    except (ValueError, RecursionError) as error:
        cause = str(error)[:200]
        raise RequestError(
            f"input {quoted(tensor.name)}: {cause}; send data that fits its shape and datatype"
        ) from None
    if not width:
        return [[] for _ in range(rows)]
    return flat if width == 1 else values


def _pieces(tensor: InputTensor, binary: memoryview, count: int) -> Iterator[list[Any]]:
    """The tensor's values, row after row, a few thousand at a time."""
    if tensor.parameters.binary_data_size is None:
        return _from_json(tensor)
    if tensor.datatype == "BYTES":
        return _strings(bytes(binary), count)
    return _numbers(binary, tensor.datatype)


def _from_json(tensor: InputTensor) -> Iterator[list[Any]]:
    data, decode = memoryview(tensor.data), _DECODERS[tensor.datatype.rstrip(digits)].decode
    if not data:
        raise ValueError("it has neither data nor binary_data_size")
    arrays: Iterable[bytes | memoryview] = [data]
    if len(data) > PIECE_BYTES and data[0] == ord("["):
        arrays = (b"[%b]" % bytes(piece) for piece in array_pieces(data))
    nested = None
    for values in map(decode, arrays):
        kinds = set(map(type, values))
        nested = list in kinds if nested is None else nested
        if not (nested or list in kinds):
            yield values
        elif (
            nested and kinds == {list} and {(len(row),) for row in values} == {(*tensor.shape[1:],)}
        ):
            yield list(chain.from_iterable(values))
        else:
            raise ValueError(f"its rows are not of the shape {tensor.shape}")


def _numbers(binary: memoryview, datatype: str) -> Iterator[list[Any]]:
    array = np.frombuffer(
        binary, np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")
    )
    for start in range(0, len(array), _PIECE_VALUES):
        piece = array[start : start + _PIECE_VALUES]
        values: list[Any] = piece.tolist()
        if array.dtype.kind == "f" and np.isinf(piece).any():
            # As text an infinity means the same, and survives the JSON of the impression log.
            values = [str(value) if math.isinf(value) else value for value in values]
        yield values


def _strings(binary: bytes, count: int) -> Iterator[list[str]]:
    """Each is four bytes of length, then UTF-8."""
    end = 0
    try:
        for first in range(0, count, _PIECE_VALUES):
            strings = []
            for _ in range(min(_PIECE_VALUES, count - first)):
                start = end + 4
                end = start + _length_at(binary, end)[0]
                strings.append(binary[start:end].decode())
            if len(binary) > MAX_TEXT and max(map(len, strings)) > MAX_TEXT:
                raise ValueError(f"a string is over the limit of {MAX_TEXT:,} characters")
            yield strings
    except struct.error:
        end = -1
    if end != len(binary):
        raise ValueError(f"its {len(binary)} bytes are not {count} strings, each after its length")
