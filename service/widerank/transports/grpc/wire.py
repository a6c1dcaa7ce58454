"""Finds the fields of a large protobuf message, since protobuf's parser cannot be interrupted.

Parsing costs time for each field, and 16 MiB can hold eight million. So a large message is checked
before it is parsed, and a tensor's typed contents are cut into pieces that are parsed one by one.
"""

import re
from collections.abc import Container, Iterator

from google.protobuf.message import DecodeError

from widerank.transports.errors import ApiError
from widerank.transports.inference.request import MAX_TENSORS
from widerank.transports.inference.tensors import PIECE_BYTES

MAX_OTHER_BYTES = 256 << 10
"""In a message's fields other than tensors."""
_MAX_FIELDS = 3 * MAX_TENSORS + 100  # Inputs, their raw contents, outputs, and parameters.

# Field numbers of InferTensorContents.
_PACKED_INTEGERS, _PACKED_FLOATS = range(1, 6), (6, 7)
# A run of its `bytes_contents`, each under 128 bytes: the tag, one byte of length, and the string.
_SHORT_STRINGS = re.compile(
    rb"(?s)(?:\x42(?:%b))++" % b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(128))
)


def split(message: memoryview, tensors: Container[int]) -> tuple[bytes, list[memoryview]]:
    """The message without the fields whose numbers are in `tensors`, and those fields' values.
    Raises `ApiError` if the rest would take long to parse."""
    others, end = bytearray(), 0
    values: list[memoryview] = []
    for _ in range(_MAX_FIELDS):
        if end == len(message):
            return bytes(others), values
        start = end
        number, value, end = _field_at(message, start)
        if number in tensors and value is not None:
            values.append(value)
        elif len(others) + end - start > MAX_OTHER_BYTES:
            break
        else:
            others += message[start:end]
    raise ApiError(
        413,
        "too_large",
        f"the message has over {MAX_TENSORS:,} inputs or outputs, or over "
        f"{MAX_OTHER_BYTES >> 10} KiB that are not tensors' values; send less at a time",
    )


def contents_pieces(contents: memoryview) -> Iterator[bytes | memoryview]:
    """Short InferTensorContents messages that have the same values, in the same order."""
    start = end = 0
    while end < len(contents):
        if run := _SHORT_STRINGS.match(contents, end, end + PIECE_BYTES):
            end = run.end()
        else:
            before = end
            number, value, end = _field_at(contents, before)
            is_packed = number in _PACKED_INTEGERS or number in _PACKED_FLOATS
            if is_packed and value is not None and len(value) > PIECE_BYTES:
                yield contents[start:before]
                yield from _packed_pieces(number, value)
                start = end
        if end - start >= PIECE_BYTES // 2:
            yield contents[start:end]
            start = end
    yield contents[start:]


def _packed_pieces(number: int, values: memoryview) -> Iterator[bytes]:
    start = 0
    while start < len(values):
        end = min(start + PIECE_BYTES, len(values))
        if number in _PACKED_INTEGERS:
            end = _varint_at(values, end - 1)[1]  # To the end of the integer that was cut.
        size = end - start  # Two bytes hold it.
        yield bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + values[start:end]
        start = end


def _field_at(message: memoryview, start: int) -> tuple[int, memoryview | None, int]:
    """Its number, its value if that is of the kind that has a length, and its end."""
    tag, start = _varint_at(message, start)
    value = None
    match tag & 7:
        case 0:
            end = _varint_at(message, start)[1]
        case 1:
            end = start + 8
        case 2:
            length, start = _varint_at(message, start)
            end = start + length
            value = message[start:end]
        case 5:
            end = start + 4
        case _:
            raise DecodeError("a field is of no known type")
    if end > len(message):
        raise DecodeError("a field is cut short")
    return tag >> 3, value, end


def _varint_at(message: memoryview, start: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for place, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise DecodeError("an integer is cut short")
