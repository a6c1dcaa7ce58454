"""A category's vocabulary."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.kinds.codec import Codec
from widerank.features.spec import Feature
from widerank.features.values import Value, id_token, token
from widerank.features.vocabulary import Tokenise
from widerank_export.dataset.kinds.columns import Columns, FittedFeature, TrainingValues
from widerank_export.dataset.matching import FEW_VALUES
from widerank_export.formats.cells import Cells, detached
from widerank_export.schema.config import DataConfig

_PENDING_TEXTS = 200_000


class CategoryColumns(Columns):
    def fit(
        self, feature: Feature, values: TrainingValues, config: DataConfig, previous: Field | None
    ) -> FittedFeature:
        return with_vocabulary(feature, _count_tokens(values), config, values)

    def values(self, cells: Cells, feature: Feature) -> Sequence[Value]:
        return list(map(token, cells.texts))

    def convert(self, value: Value, feature: Feature) -> Value:
        return token(value)

    def count_tokens(self, cells: Cells, feature: Feature) -> Counter[str]:
        return count_texts(cells, token)

    def encode_cells(self, cells: Cells, codec: Codec) -> Array:
        return codec.many(cells.texts.to_list())


def count_texts(cells: Cells, tokenise: Tokenise) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text, rows in zip(map(tokenise, cells.texts), cells.counts().tolist(), strict=True):
        if text is not None and rows:
            counts[text] += rows
    return counts


def with_vocabulary(
    feature: Feature, counts: Counter[str], config: DataConfig, values: TrainingValues
) -> FittedFeature:
    """The earlier tokens that have not expired, then the frequent new ones, commonest first."""
    least = config.settings(feature.name).min_count or config.min_count
    seen = +counts
    frequent = sorted(text for text, count in seen.items() if count >= least)
    frequent.sort(key=counts.__getitem__, reverse=True)
    # A small category does not grow for ever, and a value such as `December` will come back.
    expire = values.is_id or len(values.history.last_seen) > FEW_VALUES
    return FittedFeature(feature, values.history.updated(seen, frequent, expire), len(seen))


def _count_tokens(values: TrainingValues) -> Counter[str]:
    # Texts are added up first, so that each becomes a token once and not once a batch.
    frames = [pl.DataFrame(schema={"text": pl.String, "count": pl.Int64})]
    for cells in values.logged():
        frames.append(pl.DataFrame({"text": cells.texts, "count": cells.counts()}))
        if sum(map(len, frames[1:])) > max(len(frames[0]), _PENDING_TEXTS):
            summed = pl.concat(frames).group_by("text").sum()
            frames = [summed.with_columns(detached(summed["text"]))]
    tokenise = id_token if values.is_id else token
    counts: Counter[str] = Counter()
    logged = pl.concat(frames).group_by("text").sum().iter_rows()
    for pairs in (logged, zip(values.tabled, values.uses.tolist(), strict=True)):
        for value, count in pairs:
            if (text := tokenise(value)) is not None:
                counts[text] = counts.get(text, 0) + count
    return counts
