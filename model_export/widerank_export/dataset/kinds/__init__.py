"""How each kind of feature is fitted to a log, and how a whole column of it is encoded at once.

The codecs in `widerank.features.kinds` define the kinds. These parts stand apart from them because
they need polars, which a server does not have.
"""

from widerank.features.spec import Kind
from widerank_export.dataset.kinds.category import CategoryColumns
from widerank_export.dataset.kinds.columns import AsWritten, Columns
from widerank_export.dataset.kinds.date import DateColumns
from widerank_export.dataset.kinds.imported import (
    PaddedListColumns,
    RawNumberColumns,
    RawVectorColumns,
)
from widerank_export.dataset.kinds.multi import MultiColumns
from widerank_export.dataset.kinds.number import NumberColumns
from widerank_export.dataset.kinds.sequence import SequenceColumns
from widerank_export.dataset.kinds.text import TextColumns
from widerank_export.dataset.kinds.vector import VectorColumns

COLUMNS: dict[Kind, Columns] = {
    Kind.CATEGORY: CategoryColumns(),
    Kind.MULTI: MultiColumns(),
    Kind.NUMBER: NumberColumns(),
    Kind.PADDED_LIST: PaddedListColumns(),
    Kind.RAW_INTEGER: RawNumberColumns(),
    Kind.RAW_NUMBER: RawNumberColumns(),
    Kind.RAW_VECTOR: RawVectorColumns(),
    Kind.TEXT: TextColumns(),
    Kind.VECTOR: VectorColumns(),
    Kind.DATE: DateColumns(),
    Kind.SEQUENCE: SequenceColumns(),
    Kind.SIGNAL: AsWritten(),
}
