"""Which rows were shown together as one list."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from widerank.features.spec import fold
from widerank.features.values import id_token
from widerank_export.formats.cells import Cells, Integers, RawBatch
from widerank_export.formats.table_file import TableFile

Keys = NDArray[np.uint64]

LIST_NUMBER = "widerank_list"
"""The group of a file that has a row per list and no column to name the lists."""


def group_keys(batch: RawBatch, group: str | None, user_id: str | None) -> Keys:
    """A number for each row's list, the same in every batch and run; 0 for a row in no list.

    Two users never share a list, even in a log whose list ids start again each day.
    """
    keys = column_keys(batch, group)
    if user_id and user_id in batch and keys.any():
        keys += (keys != 0) * id_keys(batch[user_id], seed=1)
    return keys


def id_keys(ids: Cells, seed: int = 0) -> Keys:
    """A hash of each row's id, or 0 if it is missing."""
    tokens = map(id_token, ids.texts.to_list())
    hashes = (xxh3_64_intdigest(token.encode(), seed) if token else 0 for token in tokens)
    return np.fromiter(hashes, np.uint64, len(ids.texts))[ids.index]


def column_keys(batch: RawBatch, name: str | None) -> Keys:
    """`id_keys` of a column, or zeros if the batch lacks it."""
    return id_keys(batch[name]) if name and name in batch else np.zeros(batch.length, np.uint64)


def places_in_table(keys: Keys, table: TableFile, name: str) -> Integers:
    """For each id's key, the place of its value among a table column's texts, or -1."""
    places = pl.Series(table.columns[fold(name)].index.astype(np.int64))
    listed = pl.Series(id_keys(table.ids))
    return pl.Series(keys).replace_strict(listed, places, default=-1).to_numpy()


def holds_groups(cells: Cells) -> bool:
    """Whether a column puts rows together. Many logs give every row its own `impression_id`."""
    keys = id_keys(cells)
    keys = keys[keys != 0]
    return 1 < len(np.unique(keys)) <= 0.99 * len(keys)
