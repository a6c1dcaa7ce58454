"""A request's input tensors. Their values are raw contents, or each input's typed contents."""

from functools import lru_cache

import msgspec
from google.protobuf.message import DecodeError

from widerank.errors import RequestError, quoted
from widerank.serving.parsing import Steps
from widerank.transports.grpc import wire
from widerank.transports.grpc.schema import Contents, InputTensor, Message
from widerank.transports.inference.tensors import (
    Pieces,
    Tensor,
    TensorHeader,
    Values,
    bad_data,
    binary_pieces,
    binary_values,
    check_lengths,
    without_infinities,
)

_MOST_CACHED_BYTES = 256
_CONTENTS_NUMBER = InputTensor.DESCRIPTOR.fields_by_name["contents"].number
_CONTENTS_FIELDS = {
    "BOOL": "bool_contents",
    "BYTES": "bytes_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
}


def small_tensors(request: Message) -> list[Tensor]:
    """Of a small request, with their values decoded."""
    tensors = []
    try:
        if raw := request.raw_input_contents[:]:
            for encoded, data in zip(request.inputs[:], raw, strict=True):
                read = _cached_raw_header if len(encoded) <= _MOST_CACHED_BYTES else _raw_header
                header = read(encoded)
                values = binary_values(data, header.datatype)
                tensors.append(Tensor(header.name, header.shape, values))
        else:
            for encoded in request.inputs[:]:
                parsed = InputTensor.FromString(encoded)
                header = _header_of(parsed)
                values = _typed_values(parsed.contents, header.datatype)
                tensors.append(Tensor(header.name, header.shape, values))
    except DecodeError:
        raise _not_an_input() from None
    except RequestError:
        raise
    except ValueError as error:
        raise bad_data(header.name, error) from None
    return tensors


def large_tensors(request: Message) -> Steps[list[Tensor]]:
    """Of a large request, with their values still to be decoded."""
    tensors, raw = [], request.raw_input_contents
    for place, encoded in enumerate(request.inputs):
        try:
            rest, contents = wire.split(memoryview(encoded), [_CONTENTS_NUMBER])
            header = _header_of(InputTensor.FromString(rest))
        except DecodeError:
            raise _not_an_input() from None
        if not raw:
            pieces = _typed_pieces(contents, header.datatype)
        elif any(contents):
            raise _sent_twice(header)
        else:
            pieces = binary_pieces(raw[place], header.datatype)
        tensors.append(Tensor(header.name, header.shape, pieces))
        yield
    return tensors


def explained(error: msgspec.ValidationError) -> str:
    """The field's name, and what is wrong with it."""
    what, _, where = str(error).rpartition(" - at `$.")
    return f"{where.rstrip('`')}: {what[:200]}"


def _header_of(tensor: Message) -> TensorHeader:
    """Checked by the same types as HTTP's JSON."""
    # Three dimensions are enough to refuse a shape that has too many.
    fields = {"name": tensor.name, "shape": tensor.shape[:3], "datatype": tensor.datatype}
    try:
        return msgspec.convert(fields, TensorHeader)
    except msgspec.ValidationError as error:
        raise RequestError(f"input {quoted(tensor.name)}: {explained(error)}") from None


def _raw_header(encoded: bytes) -> TensorHeader:
    tensor = InputTensor.FromString(encoded)
    header = _header_of(tensor)
    if tensor.contents.ListFields():
        raise _sent_twice(header)
    return header


# Without its values, an input is the same few bytes in call after call.
_cached_raw_header = lru_cache(4096)(_raw_header)


def _typed_values(contents: Message, datatype: str) -> Values:
    field = _CONTENTS_FIELDS.get(datatype, "raw_input_contents")
    values: Values = [] if datatype == "FP16" else getattr(contents, field)[:]
    if datatype == "FP16" or len(contents.ListFields()) > bool(values):
        raise ValueError(f"values of {datatype} belong in {field}")
    if datatype == "BYTES":
        return list(map(bytes.decode, values))
    return without_infinities(values) if datatype.startswith("FP") else values


def _typed_pieces(contents: list[memoryview], datatype: str) -> Pieces:
    """A field that is sent several times stands for all of its parts together."""
    try:
        for part in contents:
            for piece in wire.contents_pieces(part):
                values = _typed_values(Contents.FromString(piece), datatype)
                if datatype == "BYTES":
                    check_lengths(values)
                yield values
    except DecodeError:
        raise _not_an_input() from None


def _not_an_input() -> RequestError:
    return RequestError("an input is not a valid InferInputTensor; see inference.proto")


def _sent_twice(header: TensorHeader) -> RequestError:
    return RequestError(f"input {quoted(header.name)} has both contents and raw contents; send one")
