"""A file with a row per list (the ids shown, the ids clicked), as a row per shown item."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import FIRST_KNOWN, Head, fold
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.cells import Cells, Integers, Mask, RawBatch, share_matching
from widerank_export.formats.files import BATCH_ROWS
from widerank_export.formats.lists import BRACKETED, split_cells
from widerank_export.schema.bad_cells import MISSING_CELL, BadCells
from widerank_export.schema.groups import LIST_NUMBER, Keys, id_keys

_JUDGED_ROWS = 2000


class ItemRows(NamedTuple):
    batch: RawBatch
    owners: Integers | None
    """For each row, the row of the given batch that listed it; None if that batch is unchanged."""


@dataclass(frozen=True)
class _ListFormat:
    separator: str
    per_item: frozenset[str]
    """The folded names of the columns whose lists have a value for each shown item."""


class ListRows:
    """Gives a row per item from files of either form. A file's first batch settles its form."""

    def __init__(
        self,
        item_id: str | None,
        heads: Sequence[Head],
        group: str | None,
        bad_cells: BadCells,
        items: Vocabulary | None = None,
    ) -> None:
        """`items`, a version's item ids, tells a list `a b` from an id where there is no label."""
        self._item_id = item_id or ""
        self._label = heads[0].name
        self._label_keys = {fold(head.name) for head in heads if not head.is_amount}
        self._amount_keys = {fold(head.name) for head in heads if head.is_amount}
        self._group = group or LIST_NUMBER
        self._bad_cells = bad_cells
        self._items = items
        self._layouts: dict[Path, _ListFormat | None] = {}
        self._lists_read = 0

    def expand(self, batch: RawBatch) -> Iterator[ItemRows]:
        """A batch with a row per item is given back as it is.

        Otherwise each label becomes 0 or 1, and the group column is added if the file has none.
        """
        if layout := self._layout(batch):
            loaded = RawBatch(
                batch.length, {key: cache(load) for key, load in batch.columns.items()}
            )
            sizes = _sizes(loaded[self._item_id], layout.separator)
            # Batches stay near their usual size, and no list is split between two.
            starts = np.flatnonzero(np.diff((sizes.cumsum() - sizes) // BATCH_ROWS, prepend=-1))
            for start, end in pairwise([*starts, batch.length]):
                rows = np.zeros(batch.length, np.bool_)
                rows[start:end] = sizes[start:end] > 0
                if rows.any():
                    expanded = self._expand(loaded.take(rows), sizes[rows], layout)
                    yield ItemRows(expanded, np.flatnonzero(rows).repeat(sizes[rows]))
        else:
            yield ItemRows(batch, None)

    def _layout(self, batch: RawBatch) -> _ListFormat | None:
        if self._item_id not in batch:
            return None
        # Only the origin is wanted here, and a label is far quicker to load than an id.
        path = batch[self._label if self._label in batch else self._item_id].origin.path
        if path not in self._layouts:
            self._layouts[path] = self._find_layout(
                batch.take(np.arange(batch.length) < _JUDGED_ROWS)
            )
        return self._layouts[path]

    def _find_layout(self, sample: RawBatch) -> _ListFormat | None:
        shown = sample[self._item_id]
        bracketed = _are_bracketed(shown)
        for separator in "|;, ":
            if not bracketed and not shown.texts.str.contains(separator, literal=True).any():
                continue
            sizes = _sizes(shown, separator)
            per_item = {key for key in sample.columns if _aligned(sample[key], separator, sizes)}
            if self._label in sample and sample[self._label].filled().any():
                labels = sample[self._label]
                are_lists = (
                    fold(self._label) in per_item
                    or (bracketed and _are_bracketed(labels))
                    or _lists_clicks(shown, labels, separator)
                )
            else:
                are_lists = (bracketed and sizes.max() > 1) or self._lists_items(shown, separator)
            if are_lists:
                return _ListFormat(separator, frozenset(per_item))
        return None

    def _lists_items(self, shown: Cells, separator: str) -> bool:
        """Whether the version knows more of the cells' parts than of the whole cells."""
        if self._items is None:
            return False
        whole, parts = (
            self._items.codes(cells.texts.to_list(), id_token) >= FIRST_KNOWN
            for cells in (shown, _flat(shown, separator))
        )
        return bool(parts.mean() > max(0.1, 2 * whole.mean()))

    def _expand(self, lists: RawBatch, sizes: Integers, layout: _ListFormat) -> RawBatch:
        shown = _flat(lists[self._item_id], layout.separator)
        owners = np.arange(lists.length).repeat(sizes)
        columns = {}
        for key in lists.columns:
            cells = lists[key]
            if key == fold(self._item_id):
                columns[key] = shown
            elif key in layout.per_item or key in self._amount_keys:
                # An amount for a whole list must not be credited to every item in it.
                columns[key] = self._per_item(cells, sizes, layout.separator)
            elif key in self._label_keys:
                columns[key] = self._labels(lists[self._item_id], cells, layout.separator)
            else:
                columns[key] = replace(cells, index=cells.index[owners])
        if self._group not in lists:
            numbers = pl.int_range(self._lists_read, self._lists_read + lists.length, eager=True)
            origin = replace(shown.origin, column=self._group)
            names = "list " + numbers.cast(pl.String)
            columns[fold(self._group)] = Cells(names, owners.astype(np.int32), origin, shown.rows)
            self._lists_read += lists.length
        loaders: dict[str, Callable[[], Cells]] = {
            key: partial(replace, cells, rows=shown.rows) for key, cells in columns.items()
        }
        return RawBatch(len(owners), loaders)

    def _per_item(self, cells: Cells, sizes: Integers, separator: str) -> Cells:
        lengths = _sizes(cells, separator)
        fits = lengths == sizes
        problem = f"{{}} does not have a value for each id in {quoted(self._item_id)}"
        self._bad_cells.count(cells, ~fits & (lengths > 0), problem, MISSING_CELL)
        values = _flat(cells.take(fits), separator)
        places = np.full(sizes.sum(), len(values.texts))
        places[fits.repeat(sizes)] = values.index
        texts = pl.concat([values.texts, pl.Series([""])]).gather(places)
        return Cells.of(texts, cells.origin, cells.row_numbers().repeat(sizes))

    def _labels(self, shown: Cells, clicked: Cells, separator: str) -> Cells:
        labels, were_shown = _match(shown, clicked, separator)
        owners = np.arange(len(clicked.index)).repeat(_sizes(clicked, separator))
        strays = np.bincount(owners[~were_shown], minlength=len(clicked.index)) > 0
        example = shown.texts[int(shown.index[strays.argmax()])]
        problem = f"{{}} has an id that is not among those shown, {quoted(example)}"
        # A click may be logged after its item has left the list, so a few are ordinary.
        outcome = "have a click on an item that was not shown, which is left out"
        self._bad_cells.count(clicked, strays, problem, outcome, share=0.1)
        rows = clicked.row_numbers().repeat(_sizes(shown, separator))
        return Cells.of(pl.Series(labels.astype(np.uint8)).cast(pl.String), clicked.origin, rows)


def _are_bracketed(cells: Cells) -> bool:
    given = cells.texts.filter(cells.texts.str.strip_chars() != "")
    return share_matching(given, BRACKETED) > 0.5


def _lists_clicks(shown: Cells, labels: Cells, separator: str) -> bool:
    were_shown = _match(shown, labels, separator)[1]
    return bool(were_shown.sum() > 0.8 * len(were_shown))


def _aligned(cells: Cells, separator: str, sizes: Integers) -> bool:
    """Whether a column's lists are as long as `sizes`, wherever it has one."""
    try:
        lengths = _sizes(cells, separator)
    except InputError:  # Its lists are nested.
        return False
    telling = (lengths > 0) & ((lengths > 1) | (sizes > 1))
    return bool(telling.any() and (lengths == sizes)[telling].mean() > 0.9)


def _sizes(cells: Cells, separator: str) -> Integers:
    return split_cells(cells, separator).list.len().to_numpy().astype(np.int64)[cells.index]


def _flat(cells: Cells, separator: str) -> Cells:
    """The values of all the rows' lists, one after another."""
    lists = split_cells(cells, separator).gather(cells.index)
    rows = cells.row_numbers().repeat(lists.list.len().to_numpy())
    return Cells.of(lists.explode(empty_as_null=False), cells.origin, rows)


def _match(shown: Cells, clicked: Cells, separator: str) -> tuple[Mask, Mask]:
    """Whether each shown id was clicked, and whether each clicked id was shown."""

    def pairs(cells: Cells) -> tuple[Keys, Mask]:
        ids = _flat(cells, separator)
        keys = id_keys(ids)
        return keys + ids.row_numbers().astype(np.uint64), keys == 0

    (shown_pairs, _), (clicked_pairs, missing) = pairs(shown), pairs(clicked)
    return (
        np.isin(shown_pairs, clicked_pairs[~missing]),
        np.isin(clicked_pairs, shown_pairs) | missing,
    )
