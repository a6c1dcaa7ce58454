"""An input tensor in a request's JSON. Its data is there too, or follows in binary."""

from collections.abc import Iterable
from itertools import chain
from string import digits
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from widerank.transports.http.bodies import Text
from widerank.transports.http.pieces import PIECE_BYTES, array_pieces
from widerank.transports.inference.tensors import (
    Count,
    Pieces,
    Tensor,
    TensorHeader,
    binary_pieces,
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

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    def tensor(self, binary: memoryview) -> Tensor:
        """`binary` is its part of the bytes after the JSON."""
        if self.binary_size is None:
            return Tensor(self.name, self.shape, self._json_pieces())
        return Tensor(self.name, self.shape, binary_pieces(binary, self.datatype, self.shape))

    def _json_pieces(self) -> Pieces:
        data, decode = memoryview(self.data), _DECODERS[self.datatype.rstrip(digits)].decode
        if not data:
            raise ValueError("it has neither data nor binary_data_size")
        arrays: Iterable[bytes | memoryview] = [data]
        if data[0] != ord("["):
            if not self.shape:  # A scalar's value may be bare.
                arrays = [b"[%b]" % bytes(data)]
        elif len(data) > PIECE_BYTES:
            arrays = (b"[%b]" % bytes(piece) for piece in array_pieces(data))
        nested, row_shape = None, (*self.shape[1:],)
        for values in map(decode, arrays):
            kinds = set(map(type, values))
            nested = list in kinds if nested is None else nested
            if not (nested or list in kinds):
                yield values
            elif nested and kinds == {list} and {(len(row),) for row in values} == {row_shape}:
                yield list(chain.from_iterable(values))
            else:
                raise ValueError(f"its rows are not of the shape {self.shape}")
