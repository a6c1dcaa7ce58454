"""Sampled negatives, for a log in which every row is a positive.

Training draws popular items more often, since those are the hard negatives. Left at that, a model
would learn how much likelier an item is than its popularity suggests. So each training row records
the log of its item's chance to be drawn, and training subtracts that from the logit. This is the
logQ correction (Bengio and Senécal 2008). The model itself then orders items by their chance of
being chosen.

Validation and `evaluate` draw all available items equally often. Their rows need no correction, so
their metrics are those of the scores that are served.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from widerank.errors import InputError
from widerank.features.spec import Side, Spec, fold
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.item_pool import ItemPool
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, RawBatch
from widerank_export.formats.files import BATCH_ROWS
from widerank_export.formats.spool import spool
from widerank_export.schema.groups import LIST_NUMBER, Keys, column_keys
from widerank_export.schema.log import Log, Part
from widerank_export.schema.outcomes import read_weights

WEIGHT = "widerank_weight"

LOG_Q = "widerank_log_q"

RELATIVE = (
    "Each positive is ranked against {} sampled items, so scores are relative: they order a "
    "request's candidates by their chance of being chosen, but are not that chance."
)


class NegativeSampler:
    """Makes each positive a list: itself, and then its negatives. The draws are seeded."""

    def __init__(self, pool: ItemPool, spec: Spec) -> None:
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
        """A key for each request, which is one user's rows of one instant.

        An item that was chosen in a request is never a negative in it.
        """
        users = column_keys(batch, self._spec.user_id)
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
    pool = ItemPool(((part.batch, part.times()) for part in log.parts), str(spec.item_id), known)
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
