"""Requests drawn from a model's own tables and vocabularies."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from loadtest.harness.apis import Api
from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Side
from widerank.repository.repository import Repository

_EXAMPLES = 50


class Form(StrEnum):
    """How candidates are sent."""

    IDS = "ids"
    INLINE = "inline"
    COLUMNS = "columns"


class Traffic:
    """Seeded requests for a repository's live version.

    Users and items are drawn evenly from the whole of their tables, which is the worst case for
    a CPU's caches. Other values are skewed towards those that were common in training. Inline
    values are drawn afresh, so they differ from the item table's.
    """

    def __init__(self, models: Path, seed: int = 0) -> None:
        version = Repository(models).open()
        self._rng = np.random.default_rng(seed)
        self._spec = spec = version.encoder.spec
        self._ids = {
            side: np.array(list(table.ids.tokens), object) for side, table in version.tables.items()
        }
        features = [f for f in spec.features if f.name not in (spec.user_id, spec.item_id)]
        self._values: dict[str, np.ndarray] = {}
        self._shares: dict[str, np.ndarray] = {}
        for feature in features:
            codec = version.encoder.fields[feature.name].codec
            if codec.is_ordered:
                values = list(feature.edges) or [0.0]
                weights = np.ones(len(values))
            elif not codec.has_vocabulary:
                values = list(map(codec.example, range(_EXAMPLES)))
                weights = np.ones(len(values))
            else:
                values = list(version.encoder.vocabularies[feature.name].tokens) or [None]
                weights = 1 / np.arange(1, len(values) + 1)
            self._values[feature.name] = np.fromiter(values, object, len(values))
            self._shares[feature.name] = weights.cumsum() / weights.sum()
        # Without an item table, every feature is all that tells one candidate from another.
        self._per_candidate = [f for f in features if f.side is Side.ITEM or not spec.item_id]
        self._shared = [
            f for f in features if f not in self._per_candidate and f.side not in self._ids
        ]

    def request(self, candidates: int, form: Form = Form.IDS, **fields: object) -> dict[str, Any]:
        """A body for `/v1/rank`, or arguments for `Ranker.rank`; `fields` are added to it."""
        context = {feature.name: self._drawn(feature, 1)[0] for feature in self._shared}
        if self._spec.user_id:
            context[self._spec.user_id] = self._rng.choice(self._ids[Side.USER])
        return {"context": context, "candidates": self._candidates(candidates, form), **fields}

    def bodies(
        self,
        count: int,
        sizes: Sequence[int],
        form: Form = Form.IDS,
        api: Api = Api.V1,
        **fields: object,
    ) -> list[bytes]:
        """Encoded requests, each with one of `sizes` candidates."""
        drawn = self._rng.choice(sizes, count).tolist()
        return [self.encode(self.request(size, form, **fields), api) for size in drawn]

    def encode(self, request: dict[str, Any], api: Api) -> bytes:
        return api.encode(request, self._spec.item_id)

    def _candidates(self, count: int, form: Form) -> object:
        items = self._ids.get(Side.ITEM, np.arange(count))
        ids = self._rng.choice(items, count, replace=count > len(items)).tolist()
        if form is Form.IDS and self._spec.item_id:
            return ids
        columns = {"id": ids} | {
            feature.name: self._drawn(feature, count) for feature in self._per_candidate
        }
        if form is Form.COLUMNS:
            return columns
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _drawn(self, feature: Feature, count: int) -> list[Any]:
        values, shares = self._values[feature.name], self._shares[feature.name]
        if not (CODECS[feature.kind].is_list and CODECS[feature.kind].has_vocabulary):
            return values.take(shares.searchsorted(self._rng.random(count)), mode="clip").tolist()
        # Drawing more than fit leaves enough distinct values to fill the list.
        places = shares.searchsorted(self._rng.random((count, 4 * feature.width)))
        lists = values.take(places, mode="clip").tolist()
        return [list(dict.fromkeys(row))[: feature.width] for row in lists]
