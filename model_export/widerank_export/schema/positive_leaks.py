"""In a log with only positives, the columns that only a real row can have."""

from collections.abc import Sequence

import numpy as np

from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Side
from widerank_export.schema.config import DataConfig
from widerank_export.schema.names import words_of
from widerank_export.schema.outcome_names import Naming, naming
from widerank_export.schema.sample import Sample

_CALENDAR = {"hour", "day", "weekday", "dow", "weekend", "week", "month", "holiday"}
_ORDERS = {"basket", "order", "transaction", "invoice", "receipt", "payment", "review"}


def outcome_columns(
    sample: Sample, features: Sequence[Feature], config: DataConfig
) -> dict[str, str]:
    """The evidence against each feature that seems to describe the positive itself.

    A sampled row copies its positive's other columns. If one of those is the amount paid, the
    model only has to find the item with that price.
    """
    found = {}
    for feature in features:
        name, words = feature.name, set(words_of(feature.name))
        settings = config.settings(name)
        if feature.side is not Side.IMPRESSION or settings.allow_leak:
            continue
        values, named = sample.column(name)[1], naming(name, is_flag=True)
        is_before = named is Naming.KNOWN_BEFORE and not words & {"total", "sum", "count", "num"}
        if sample.is_shared(np.where(values < 0, np.nan, values)) is False:
            found[name] = "it differs among the items of one request, so a sampled item has none"
        elif words & _ORDERS and not is_before:
            found[name] = "only a real positive has it"
        elif named is Naming.OUTCOME:
            found[name] = "it is named like an outcome"
        elif CODECS[feature.kind].is_ordered and not (
            is_before or words <= _CALENDAR | {"of", "is"}
        ):
            found[name] = "a number of the positive itself, as a quantity or an amount paid is"
    return found
