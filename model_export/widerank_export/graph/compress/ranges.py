"""The ranges of an imported model's raw numbers, for which its int8 scales hold."""

from widerank.features.contract import Rows
from widerank.features.encoder import Encoder
from widerank.features.kinds.raw_number import RawNumberCodec
from widerank.features.kinds.raw_vector import RawVectorCodec

Ranges = dict[str, tuple[float, float]]

# Of a range's width. A sample misses a few usual values, and each would cost a run in fp32.
_MARGIN = 0.1


def raw_ranges(encoder: Encoder, calibration: Rows) -> Ranges:
    ranges = {}
    for name, field in encoder.fields.items():
        if isinstance(field.codec, RawNumberCodec | RawVectorCodec):
            columns = field.of(calibration)
            given = columns[columns[:, -1] > 0, :-1]
            low, high = (float(given.min()), float(given.max())) if given.size else (0, 0)
            margin = _MARGIN * (high - low)
            ranges[name] = low - margin, high + margin
    return ranges
