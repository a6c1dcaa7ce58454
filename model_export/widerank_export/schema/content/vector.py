"""Whether a column holds vectors of one length."""

import numpy as np
import polars as pl

from widerank.features.spec import Feature, Kind
from widerank.features.values import list_parts
from widerank_export.schema.content.column import InspectedColumn
from widerank_export.schema.kinds import FRACTION

_LONGEST_VECTOR = 4096


def as_vector(column: InspectedColumn, *, asked: bool) -> Feature | str | None:
    guess, texts = column.guess, column.texts.head(100).to_list()
    if guess.kind is Kind.NUMBER and not asked:
        return None
    for separator in dict.fromkeys([column.feature(Kind.VECTOR).separator, *"|;, "]):
        lists = [list_parts(text, separator) for text in texts]
        parts = [str(part).strip() for parts in lists for part in parts[:50]]
        numbers = pl.Series(parts, dtype=pl.String).cast(pl.Float64, strict=False)
        if len(parts) <= len(lists) or numbers.null_count() > len(parts) / 20:
            continue
        lengths, counts = np.unique(list(map(len, lists)), return_counts=True)
        width = int(lengths[counts == counts.max()].max())
        fractions = sum(bool(FRACTION.fullmatch(part)) for part in parts)
        nonzero = (numbers != 0).sum()
        if not asked and (fractions <= nonzero / 2 or counts.max() < 0.9 * len(lists)):
            return None
        if width > _LONGEST_VECTOR:
            return f"vectors of over {_LONGEST_VECTOR:,} numbers"
        return column.feature(Kind.VECTOR, width=width, separator=separator)
    return None
