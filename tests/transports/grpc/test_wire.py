"""Cutting a large protobuf message, checked against protobuf's own parser."""

from random import Random

import pytest
from google.protobuf.message import DecodeError

from widerank.transports.grpc.schema import Contents, InputTensor
from widerank.transports.grpc.wire import contents_pieces, split

VALUES = {
    "bool_contents": lambda random: random.random() < 0.5,
    "int_contents": lambda random: random.choice([-1, 0, 200, 2**31 - 1]),
    "uint64_contents": lambda random: random.getrandbits(random.randrange(65)),
    "fp32_contents": Random.random,
    "fp64_contents": Random.random,
    "bytes_contents": lambda random: random.randbytes(random.choice([0, 0, 3, 10, 66, 127, 128])),
}


@pytest.mark.parametrize("field", VALUES)
def test_the_pieces_are_short_and_have_the_same_values(field):
    random = Random(0)
    whole = Contents(**{field: [VALUES[field](random) for _ in range(30_000)]})
    unpacked = b"\x08\x01" + b"\x35\0\0\x80\x3f" + b"\x39" + bytes(8)
    encoded = unpacked + whole.SerializeToString() + unpacked

    pieces = list(contents_pieces(memoryview(encoded)))

    joined = Contents()
    for piece in pieces:
        joined.MergeFromString(piece)
    assert joined == Contents.FromString(encoded)
    assert max(map(len, pieces)) < 16 << 10


def test_a_tensor_is_parted_from_its_values_and_a_broken_one_is_noticed():
    header, contents = {"name": "price", "shape": [2]}, Contents(int_contents=[1, 300])
    encoded = memoryview(InputTensor(**header, contents=contents).SerializeToString())

    rest, values = split(encoded, [5])

    assert (InputTensor.FromString(rest), values) == (
        InputTensor(**header),
        [contents.SerializeToString()],
    )
    for broken in (encoded[:-1], b"\x08" + b"\xff" * 11, b"\x0f"):
        with pytest.raises(DecodeError):
            split(memoryview(broken), [5])
