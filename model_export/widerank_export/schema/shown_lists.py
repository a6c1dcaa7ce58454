"""Finds a list's id and an item's position under names that a real feature may have too.

`rank` may be a sales rank, and `query_id` a query that many users type. So the values decide.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from widerank.features.spec import Side, fold
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.schema.groups import Keys, column_keys, holds_groups, id_keys
from widerank_export.schema.outcomes import parse_positions

_PLACE_PREFIXES = ("", "display", "displayed", "shown", "list", "result", "item", "feed")
POSITION_NAMES = [
    start + word for word in ("position", "pos", "rank", "slot") for start in _PLACE_PREFIXES
]
"""Without underscores, as are `LIST_NAMES`."""
_LIST_WORDS = ("search", "srch", "query", "list", "slate", "pageview", "ranking", "recommendation")
LIST_NAMES = [word + "id" for word in _LIST_WORDS]

_FEWEST_LISTS = 10
_MOST = 0.9
"""The share of lists that must bear a role out. A few are cut short, or logged twice."""


def may_be_position(name: str) -> bool:
    return fold(name).replace("_", "") in POSITION_NAMES


@dataclass(frozen=True)
class ShownRows:
    """A log's first rows, and the columns whose roles are known already."""

    batch: RawBatch
    ids: dict[Side, str]
    time: str | None

    def are_list_ids(self, cells: Cells) -> bool:
        """Whether a value's rows are one user's, and share a time or have consecutive positions."""
        lists = id_keys(cells)
        if not (holds_groups(cells) and _is_shared(self._keys(Side.USER), lists)):
            return False
        times = column_keys(self.batch, self.time)
        if times.any() and _is_shared(times, lists):
            return True
        places = (self.batch[key] for key in self.batch.columns if may_be_position(key))
        return any(self._number_rows(column, lists) for column in places)

    def are_positions(self, cells: Cells, group: str | None) -> bool:
        """Without a group, a list is one user's rows of one instant."""
        lists = column_keys(self.batch, group)
        if lists.any():
            lists += (lists != 0) * self._keys(Side.USER)
        elif (times := column_keys(self.batch, self.time)).any():
            lists = times + self._keys(Side.USER) * np.uint64(3)
        return self._number_rows(cells, lists)

    def _number_rows(self, cells: Cells, lists: Keys) -> bool:
        """Whether a column counts up by one within lists, and is not a property of the item."""
        places, bad = parse_positions(cells)
        rows = pl.DataFrame({"list": lists, "place": np.where(bad, np.nan, places)[cells.index]})
        place = pl.col("place")
        counted = (
            rows.filter(pl.col("list") != 0, place.is_not_nan())
            .group_by("list")
            .agg(rows=pl.len(), distinct=place.n_unique(), first=place.min(), last=place.max())
            .filter(pl.col("rows") > 1)
        )
        sizes, distinct, first, last = counted.drop("list").to_numpy().T
        if len(sizes) < _FEWEST_LISTS or first.min() > 1:
            return False
        consecutive = (distinct == sizes) & (last - first + 1 == sizes)
        is_the_items = _is_shared(id_keys(cells), self._keys(Side.ITEM))
        return bool(consecutive.mean() >= _MOST) and not is_the_items

    def _keys(self, side: Side) -> Keys:
        return column_keys(self.batch, self.ids.get(side))


def _is_shared(values: Keys, keys: Keys) -> bool:
    """Whether rows with the same key nearly always have the same value. A key of 0 is none."""
    counted = (
        pl.DataFrame({"key": keys, "value": values})
        .filter(pl.col("key") != 0)
        .group_by("key")
        .agg(rows=pl.len(), distinct=pl.col("value").n_unique())
        .filter(pl.col("rows") > 1)
    )
    return bool(len(counted) and np.mean(counted["distinct"].to_numpy() == 1) >= _MOST)
