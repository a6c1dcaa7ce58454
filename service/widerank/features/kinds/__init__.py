"""The kinds of feature. Each has one file here, and other code asks its codec what to do."""

from widerank.features.kinds.category import CategoryCodec
from widerank.features.kinds.codec import Codec
from widerank.features.kinds.date import DateCodec
from widerank.features.kinds.multi import MultiCodec
from widerank.features.kinds.number import NumberCodec
from widerank.features.kinds.padded_list import PaddedListCodec
from widerank.features.kinds.raw_integer import RawIntegerCodec
from widerank.features.kinds.raw_number import RawNumberCodec
from widerank.features.kinds.raw_vector import RawVectorCodec
from widerank.features.kinds.sequence import SequenceCodec
from widerank.features.kinds.signal import SignalCodec
from widerank.features.kinds.text import TextCodec
from widerank.features.kinds.vector import VectorCodec
from widerank.features.spec import Kind

CODECS: dict[Kind, type[Codec]] = {
    Kind.CATEGORY: CategoryCodec,
    Kind.MULTI: MultiCodec,
    Kind.NUMBER: NumberCodec,
    Kind.PADDED_LIST: PaddedListCodec,
    Kind.RAW_INTEGER: RawIntegerCodec,
    Kind.RAW_NUMBER: RawNumberCodec,
    Kind.RAW_VECTOR: RawVectorCodec,
    Kind.TEXT: TextCodec,
    Kind.VECTOR: VectorCodec,
    Kind.DATE: DateCodec,
    Kind.SEQUENCE: SequenceCodec,
    Kind.SIGNAL: SignalCodec,
}
