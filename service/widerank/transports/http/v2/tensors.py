"""An input tensor in a request's JSON. Its data is there too, or follows in binary."""

from collections.abc import Iterable
from itertools import chain
from string import digits
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from widerank.transports.http.parser import Text
from widerank.transports.http.pieces import PIECE_BYTES, array_pieces
from widerank.transports.inference.tensors import (
    Count,
    Pieces,
    Tensor,
    TensorHeader,
    Values,
    bad_data,
    binary_pieces,
    binary_values,
)

_T = TypeVar("_T")
_Data = list[_T | list[_T | None] | None]  # Flat, or a list for each row.
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "BOOL": msgspec.json.Decoder(_Data[bool]),
    "BYTES": msgspec.json.Decoder(_Data[Text]),
    "FP": msgspec.json.Decoder(_Data[float]),
    "INT": msgspec.json.Decoder(_Data[int]),
    "UINT": msgspec.json.Decoder(_Data[int]),
}


class InputParameters(msgspec.Struct, frozen=True):
    binary_data_size: Count | None = None


class InputTensor(TensorHeader):
    parameters: InputParameters | None = None
    data: Raw = msgspec.field(default_factory=Raw)

    def small_tensor(self, binary: bytes | None) -> Tensor:
        """`binary` is its part of the bytes after the JSON, if it has one."""
        try:
            if binary is not None:
                return Tensor(self.name, self.shape, binary_values(binary, self.datatype))
            values = self._decoded(self._array())
            return Tensor(self.name, self.shape, self._flat(values, _is_nested(values)))
        except (ValueError, RecursionError) as error:
            raise bad_data(self.name, error) from None

    def large_tensor(self, binary: memoryview | None) -> Tensor:
        pieces = self._json_pieces() if binary is None else binary_pieces(binary, self.datatype)
        return Tensor(self.name, self.shape, pieces)

    def _json_pieces(self) -> Pieces:
        array = self._array()
        arrays: Iterable[bytes | memoryview] = [array]
        if len(array) > PIECE_BYTES and array[0] == ord("["):
            arrays = (b"[%b]" % bytes(piece) for piece in array_pieces(memoryview(array)))
        nested = False
        for place, values in enumerate(map(self._decoded, arrays)):
            if place and _is_nested(values) and not nested:
                raise self._wrong_rows()
            nested = nested or _is_nested(values)
            yield self._flat(values, nested)

    def _array(self) -> bytes | memoryview:
        if not (data := memoryview(self.data)):
            raise ValueError("it has neither data nor binary_data_size")
        # A scalar's value may be bare.
        return data if self.shape or data[0] == ord("[") else b"[%b]" % bytes(data)

    def _decoded(self, array: bytes | memoryview) -> Values:
        values: Values = _DECODERS[self.datatype.rstrip(digits)].decode(array)
        return values

    def _flat(self, values: Values, nested: bool) -> Values:
        if not nested:
            return values
        if {type(row) is list and (len(row),) for row in values} != {(*self.shape[1:],)}:
            raise self._wrong_rows()
        return list(chain.from_iterable(values))

    def _wrong_rows(self) -> ValueError:
        return ValueError(f"its rows are not of the shape {self.shape}")


def _is_nested(values: Values) -> bool:
    return list in map(type, values)
