"""The items that negatives are drawn from."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import polars as pl

from widerank.features.spec import FIRST_KNOWN
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, RawBatch, detached

TimedRows = tuple[RawBatch, Doubles | None]

_PERIODS = 32
_ATTEMPTS = 8
_QUIET_GAPS = 3
_QUIET_SHARE = 0.02


class ItemPool:
    """The items to draw from, how popular each is, and when it was available.

    An item is available from its first row, and until it has been quiet for longer than usual.
    An item's first row is not trained on. The item is never a negative before that row, so the
    model would conclude that an item which nobody has chosen yet is always chosen.
    """

    def __init__(self, log: Iterable[TimedRows], item_id: str, known: Vocabulary | None) -> None:
        """`known` are items that were available before the log began."""
        items = _items(log, item_id)
        ids, counts = items["id"], items["count"].to_numpy()
        first, last = items["first"].to_numpy(), items["last"].to_numpy()
        timed = np.isfinite(first)
        span = np.ptp(np.append(first[timed], last[timed])) if timed.any() else 0
        is_new = timed & (span > 0)
        if known:
            is_new &= known.codes(ids.to_list(), id_token) < FIRST_KNOWN
        gaps = np.nan_to_num(last - first) / counts
        order = np.argsort(np.where(is_new, first, -np.inf), kind="stable")
        self.ids = ids.gather(order)
        self._first = np.where(is_new, first, -np.inf)[order]
        self._until = np.where(timed, last + _QUIET_GAPS * gaps + _QUIET_SHARE * span, np.inf)[
            order
        ]
        self._popularity = counts[order]
        self._starts = np.append(
            -np.inf, np.quantile(np.nan_to_num(last), np.arange(_PERIODS) / _PERIODS)
        )
        self._totals = cache(self._running_totals)

    def places(self, ids: Cells) -> Integers:
        """Each row's item in `self.ids`, or -1 if it has none."""
        tokens = pl.Series(list(map(id_token, ids.texts)), dtype=pl.String)
        numbers = pl.int_range(len(self.ids), eager=True)
        return tokens.replace_strict(self.ids, numbers, default=-1).to_numpy()[ids.index]

    def are_first(self, items: Integers, times: Doubles) -> Mask:
        return np.asarray(times <= self._first[items])

    def draw(
        self,
        times: Doubles,
        is_taken: Callable[[Integers, Integers], Mask],
        random: np.random.Generator,
        by_popularity: bool,
    ) -> Integers:
        """An item for each time, or -1. `is_taken(rows, items)` marks draws to reject."""
        drawn, rows = np.full(len(times), -1), np.arange(len(times))
        for _ in range(_ATTEMPTS):
            items = self._released(times[rows], random, by_popularity)
            usable = (items >= 0) & ~is_taken(rows, items)
            # An item that has gone quiet stands in, until a later attempt finds one that has not.
            drawn[rows[usable]] = items[usable]
            rows = rows[~usable | (self._until[items] < np.nan_to_num(times[rows], posinf=0))]
        return drawn

    def log_q(self, items: Integers, times: Doubles) -> Doubles:
        """The log of how many times likelier each item is to be drawn by popularity than evenly."""
        means = np.ones(len(times))
        for period, rows, released in self._by_period(times):
            total, count = (self._totals(period, flag)[released] for flag in (True, False))
            means[rows] = total.clip(min=1) / count.clip(min=1)
        return np.asarray(np.log(self._popularity[items] / means))

    def _released(
        self, times: Doubles, random: np.random.Generator, by_popularity: bool
    ) -> Integers:
        """Draws among the items with an earlier row that lasted into the time's period."""
        items = np.empty(len(times), np.intp)
        for period, rows, released in self._by_period(times):
            totals = self._totals(period, by_popularity)
            most = totals[released]
            found = totals.searchsorted(random.random(len(most)) * most, "right") - 1
            items[rows] = np.where(most > 0, found, -1)
        return items

    def _by_period(self, times: Doubles) -> Iterator[tuple[int, Mask, Integers]]:
        """Each period, the rows in it, and how many items had been released before each row."""
        periods = self._starts.searchsorted(np.nan_to_num(times, posinf=-np.inf), "right") - 1
        for period in np.unique(periods).tolist():
            rows = periods == period
            yield period, rows, self._first.searchsorted(times[rows])

    def _running_totals(self, period: int, by_popularity: bool) -> Doubles:
        lasting = self._until >= self._starts[period]
        return np.append(0.0, (lasting * self._popularity if by_popularity else lasting).cumsum())


def _items(log: Iterable[TimedRows], item_id: str) -> pl.DataFrame:
    """Each id's number of rows, and its first and last time or NaN. Sorted by id."""
    summed = [pl.col("count").sum(), pl.col("first").min(), pl.col("last").max()]
    totals: list[pl.DataFrame] = []
    for batch, times in log:
        cells = batch[item_id]
        moments = pl.Series(np.full(batch.length, np.nan) if times is None else times).fill_nan(
            None
        )
        rows = pl.DataFrame({"id": cells.index, "count": 1, "first": moments, "last": moments})
        rows = rows.group_by("id").agg(summed)
        tokens = pl.Series(list(map(id_token, cells.texts)), dtype=pl.String)
        rows = rows.with_columns(id=tokens.gather(rows["id"])).drop_nulls("id")
        merged = pl.concat([*totals, rows]).group_by("id").agg(summed)
        totals = [merged.with_columns(detached(merged["id"]))]
    return totals[0].sort("id")
