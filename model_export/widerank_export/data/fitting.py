"""Vocabularies, bucket edges and list widths, fitted on the training rows."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from widerank.features.encoder import Encoder
from widerank.features.spec import Feature, Kind, Side
from widerank.features.values import id_token, number, token
from widerank.features.vocabulary import Vocabulary
from widerank_export.data.buckets import Histogram
from widerank_export.data.cells import Doubles, Integers
from widerank_export.data.config import DataConfig, FeatureConfig
from widerank_export.data.encoding import table_rows
from widerank_export.data.log import Log
from widerank_export.data.tables import TableDraft

_HEADROOM = 1.25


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
    columns = _training_values(feature, log, drafts.get(feature.side))
    if feature.kind is Kind.NUMBER:
        histogram = Histogram()
        for numbers, counts in columns:
            histogram.add(np.asarray(numbers, np.float64), counts)
        edges = feature.edges if previous else histogram.edges(own.buckets or config.buckets)
        return Fitted(replace(feature, edges=edges), None, len(histogram.values))

    tally: Counter[Any] = Counter()
    if feature.kind is Kind.MULTI:
        longest = 0
        for lists, counts in columns:
            for parts, count in zip(lists, counts.tolist(), strict=True):
                distinct = set(parts or ())
                longest = max(longest, len(distinct))
                for part in distinct:
                    tally[part] += count
        roomy = min(math.ceil(longest * _HEADROOM), config.max_width)
        feature = replace(feature, width=own.width or max(roomy, feature.width))
    else:
        texts: dict[Any, int] = {}
        for values, counts in columns:
            for value, count in zip(values, counts.tolist(), strict=True):
                texts[value] = texts.get(value, 0) + count
        tokenise = id_token if feature.name in log.roles.ids.values() else token
        while texts:
            value, count = texts.popitem()
            tally[tokenise(value)] += count
        del tally[None]

    known = list(previous.vocabularies[feature.name].tokens) if previous else []
    least = own.min_count or config.min_count
    frequent = {text for text, count in tally.items() if count >= least}.difference(known)
    new = sorted(sorted(frequent), key=tally.__getitem__, reverse=True)
    vocabulary = Vocabulary.of([*known, *new])
    return Fitted(feature, vocabulary, sum(map(bool, tally.values())))


def _training_values(
    feature: Feature, log: Log, draft: TableDraft | None
) -> Iterator[tuple[Sequence[Any] | Doubles, Integers]]:
    """Values, each with how many training rows have it from the log or else from the table."""
    uses = np.zeros(draft.ids.size if draft else 0, np.int64)
    for part in log.parts:
        if part.held.all():
            continue
        batch = part.batch.take(~part.held)
        if feature.name in batch:
            cells = batch[feature.name]
            if feature.kind is Kind.NUMBER:
                yield cells.numbers(), cells.counts()
            elif feature.kind is Kind.MULTI:
                yield cells.lists(feature), cells.counts()
            else:
                yield cells.texts.to_list(), cells.counts()
        elif draft:
            rows = table_rows(batch[log.roles.ids[feature.side]], draft.ids)
            uses += np.bincount(rows, minlength=len(uses))
    if draft and uses.any():
        values = draft.values[feature.name].tolist()
        yield (list(map(number, values)) if feature.kind is Kind.NUMBER else values), uses
