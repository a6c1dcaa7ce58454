"""Vocabularies, bucket edges and list widths, fitted on the training rows."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from widerank.features.encoder import Encoder
from widerank.features.spec import Feature, Kind, Side
from widerank.features.values import Value, id_token, number, token
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.buckets import Histogram
from widerank_export.dataset.encoding import table_rows
from widerank_export.dataset.tables import TableDraft
from widerank_export.formats.cells import Cells, Integers, detached
from widerank_export.formats.lists import Lists, list_batches
from widerank_export.schema.config import DataConfig, FeatureConfig
from widerank_export.schema.log import Log

_HEADROOM = 1.25
_PENDING_TEXTS = 200_000


@dataclass(frozen=True)
class Fitted:
    feature: Feature
    vocabulary: Vocabulary | None
    distinct: int
    """Values in the training rows; for a number with very many, a lower bound."""


def fit(
    feature: Feature,
    log: Log,
    drafts: Mapping[Side, TableDraft],
    config: DataConfig,
    previous: Encoder | None,
) -> Fitted:
    """After `previous`, edges stay and known tokens keep their codes."""
    own = config.feature(feature.name) or FeatureConfig()
    column = _Column(feature, log, drafts.get(feature.side))
    if feature.kind is Kind.NUMBER:
        histogram = column.histogram()
        edges = feature.edges if previous else histogram.edges(own.buckets or config.buckets)
        return Fitted(replace(feature, edges=edges), None, len(histogram.values))
    if feature.kind is Kind.MULTI:
        tally, longest = column.listed()
        roomy = min(math.ceil(longest * _HEADROOM), config.max_width)
        feature = replace(feature, width=own.width or max(roomy, feature.width))
    else:
        tally = column.categories()
    known = list(previous.vocabularies[feature.name].tokens) if previous else []
    least = own.min_count or config.min_count
    frequent = {text for text, count in tally.items() if count >= least}.difference(known)
    new = sorted(sorted(frequent), key=tally.__getitem__, reverse=True)
    return Fitted(feature, Vocabulary.of([*known, *new]), sum(map(bool, tally.values())))


class _Column:
    """A feature's values in the training rows: from a row's own file, or else from the table."""

    def __init__(self, feature: Feature, log: Log, draft: TableDraft | None) -> None:
        self._feature = feature
        self._log = log
        self._draft = draft
        self._batches = [part.batch.take(~part.held) for part in log.parts if not part.held.all()]

    def histogram(self) -> Histogram:
        histogram = Histogram()
        for cells in self._logged():
            histogram.add(cells.numbers(), cells.counts())
        values, uses = self._joined()
        histogram.add(np.array(list(map(number, values)), np.float64), uses)
        return histogram

    def categories(self) -> Counter[str]:
        # Texts are added up first, so that each becomes a token once and not once a batch.
        frames = [pl.DataFrame(schema={"text": pl.String, "count": pl.Int64})]
        for cells in self._logged():
            frames.append(pl.DataFrame({"text": cells.texts, "count": cells.counts()}))
            if sum(map(len, frames[1:])) > max(len(frames[0]), _PENDING_TEXTS):
                summed = pl.concat(frames).group_by("text").sum()
                frames = [summed.with_columns(detached(summed["text"]))]
        values, uses = self._joined()
        tokenise = id_token if self._feature.name in self._log.roles.ids.values() else token
        tally: Counter[str] = Counter()
        logged = pl.concat(frames).group_by("text").sum().iter_rows()
        for pairs in (logged, zip(values, uses.tolist(), strict=True)):
            for value, count in pairs:
                if (text := tokenise(value)) is not None:
                    tally[text] = tally.get(text, 0) + count
        return tally

    def listed(self) -> tuple[Counter[str], int]:
        """The rows that list each token, and the longest list."""
        tally: Counter[str] = Counter()
        longest = 0
        for lists, uses in self._lists():
            rows, largest = lists.tally(uses)
            tally.update(dict(zip(lists.tokens, rows.tolist(), strict=True)))
            longest = max(longest, largest)
        return tally, longest

    def _lists(self) -> Iterator[tuple[Lists, Integers]]:
        for cells in self._logged():
            yield Lists.in_cells(cells, self._feature), cells.counts()
        values, uses = self._joined()
        for some in list_batches(len(values)):
            yield Lists.in_table(values[some]), uses[some]

    def _logged(self) -> Iterator[Cells]:
        name = self._feature.name
        return (batch[name] for batch in self._batches if name in batch)

    def _joined(self) -> tuple[list[Value], Integers]:
        """The table's values, and how many rows take each."""
        batches = [batch for batch in self._batches if self._feature.name not in batch]
        if not (self._draft and batches):
            return [], np.zeros(0, np.int64)
        uses = np.zeros(self._draft.ids.size, np.int64)
        for batch in batches:
            rows = table_rows(batch[self._log.roles.ids[self._feature.side]], self._draft.ids)
            uses += np.bincount(rows, minlength=len(uses))
        return self._draft.values[self._feature.name].tolist(), uses
