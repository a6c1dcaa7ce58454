"""Sampled negatives, for a log in which every row is a positive.

Training draws popular items more often, since those are the hard negatives. Left at that, a model
would learn how much likelier an item is than its popularity suggests. So each training row records
the log of its item's chance to be drawn, and training subtracts that from the logit. This is the
logQ correction (Bengio and Senécal 2008). The model itself then orders items by their chance of
being chosen.

Validation and `evaluate` draw all available items equally often. Their rows need no correction, so
their metrics are those of the scores that are served.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from widerank.errors import InputError
from widerank.features.spec import FIRST_KNOWN, Side, Spec, fold
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, RawBatch, detached
from widerank_export.formats.files import BATCH_ROWS
from widerank_export.formats.spool import spool
from widerank_export.schema.groups import LIST_NUMBER, Keys, id_keys
from widerank_export.schema.log import Log, Part
from widerank_export.schema.outcomes import read_weights

WEIGHT = "widerank_weight"

LOG_Q = "widerank_log_q"

RELATIVE = (
    "Each positive is ranked against {} sampled items, so scores are relative: they order a "
    "request's candidates by their chance of being chosen, but are not that chance."
)

TimedRows = tuple[RawBatch, Doubles | None]

_PERIODS = 32
_ATTEMPTS = 8
_QUIET_GAPS = 3
_QUIET_SHARE = 0.02


class Pool:
    """The items to draw from, how popular each is, and when it was available.

    An item is available from its first row, and until it has been quiet for longer than usual.
    That first row is not learnt from. No item can be drawn before it, so the model would
    conclude that an item which nobody has chosen yet is always chosen.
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
        """An item for each time, or -1. `is_taken` says of rows and items which will not do."""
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


class NegativeSampler:
    """Makes each positive a list: itself, and then its negatives. A log always gets the same."""

    def __init__(self, pool: Pool, spec: Spec) -> None:
        self._pool = pool
        self._spec = spec
        self._random = np.random.default_rng(0)
        self._lists = 0

    def sample(
        self, batch: RawBatch, times: Doubles | None, *, by_popularity: bool = False
    ) -> Iterator[tuple[RawBatch, Integers]]:
        """Batches of the usual size, each with the row of `batch` that its rows come from.

        They lack the item's features, so that positives and negatives alike get the table's.
        """
        spec, count = self._spec, self._spec.negatives
        moments = (
            np.full(batch.length, np.inf) if times is None else np.nan_to_num(times, nan=np.inf)
        )
        items = self._pool.places(batch[str(spec.item_id)])
        requests = self._requests(batch, moments)
        chosen = np.sort(requests + items.astype(np.uint64))

        def is_taken(rows: Integers, drawn: Integers) -> Mask:
            keys = requests[rows // count] + drawn.astype(np.uint64)
            return np.asarray(chosen.take(chosen.searchsorted(keys), mode="clip") == keys)

        drawn = self._pool.draw(moments.repeat(count), is_taken, self._random, by_popularity)
        negatives = drawn.reshape(-1, count)
        negatives[self._pool.are_first(items, moments)] = -1
        listed = np.column_stack([items, negatives])[items >= 0]
        owners, step = np.flatnonzero(items >= 0), BATCH_ROWS // (1 + count)
        for start in range(0, len(owners), step):
            piece = slice(start, start + step)
            yield self._lists_of(batch, owners[piece], listed[piece], moments, by_popularity)

    def _requests(self, batch: RawBatch, times: Doubles) -> Keys:
        """The same for one user's rows of one instant, whose items are no negatives for another."""
        user = self._spec.user_id
        users = id_keys(batch[user]) if user else np.zeros(batch.length, np.uint64)
        alone = (users == 0) | np.isinf(times)
        instants = np.where(alone, -1.0 - np.arange(batch.length), times)
        return users + np.unique(instants, return_inverse=True)[1].astype(np.uint64) * np.uint64(
            2**32
        )

    def _lists_of(
        self, batch: RawBatch, rows: Integers, items: Integers, times: Doubles, by_popularity: bool
    ) -> tuple[RawBatch, Integers]:
        spec, ids = self._spec, batch[str(self._spec.item_id)]
        lists, places = np.nonzero(items >= 0)
        owners, has_negatives = rows[lists], np.bincount(lists)[lists] > 1
        numbers = ids.row_numbers()[owners]
        names = pl.int_range(self._lists, self._lists + len(rows), eager=True).cast(pl.String)
        self._lists += len(rows)
        weights = read_weights(batch, str(spec.weight))[owners] * has_negatives
        made = {
            spec.item_id: self._pool.ids.gather(items[lists, places]),
            spec.label: pl.Series(["0", "1"]).gather((places == 0).astype(np.int32)),
            spec.weight: pl.Series(weights).cast(pl.String),
            LIST_NUMBER: names.gather(lists).set(pl.Series(~has_negatives), ""),
        }
        if by_popularity:
            log_q = self._pool.log_q(items[lists, places], times[owners])
            made[LOG_Q] = pl.Series(log_q.round(2)).cast(pl.String)
        of_items = {fold(feature.name) for feature in spec.on(Side.ITEM)}
        columns: dict[str, Callable[[], Cells]] = {
            key: partial(_repeated, load, owners)
            for key, load in batch.columns.items()
            if key not in of_items
        }
        for name, texts in made.items():
            origin = replace(ids.origin, column=str(name), decimal_mark=".")
            columns[fold(str(name))] = partial(replace, Cells.of(texts, origin, numbers))
        return RawBatch(len(owners), columns), owners


def _repeated(load: Callable[[], Cells], rows: Integers) -> Cells:
    return load().take(rows)


def with_negatives(log: Log, spec: Spec, known: Vocabulary | None, folder: Path) -> Log:
    """`known` are the items of the version that a warm start continues."""
    pool = Pool(((part.batch, part.times()) for part in log.parts), str(spec.item_id), known)
    sampler, parts, start = NegativeSampler(pool, spec), [], 0
    has_negatives: set[bool] = set()
    for part, validates in product(log.parts, (False, True)):
        if not (rows := part.held == validates).any():
            continue
        times = None if (all_times := part.times()) is None else all_times[rows]
        lists = sampler.sample(part.batch.take(rows), times, by_popularity=not validates)
        for batch, owners in lists:
            time_file = None if times is None else folder / f"sampled-times-{start}"
            if times is not None:
                times[owners].tofile(str(time_file))
            held = np.full(batch.length, validates)
            parts.append(Part(spool(batch, folder / f"sampled-{start}")[0], start, held, time_file))
            start += batch.length
            if (np.diff(owners) == 0).any():
                has_negatives.add(validates)
    if len(has_negatives) < 2:
        raise InputError(
            f"{log.sources[0].path} has too few rows of items that recur, to sample negatives for "
            "both training and validation; give a longer log"
        )
    roles = replace(log.roles, group=LIST_NUMBER, weight=spec.weight, position=None)
    return replace(log, parts=parts, roles=roles, file_roles=log.roles)
