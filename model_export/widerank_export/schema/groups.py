"""Which rows were shown together as one list."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from widerank.features.values import id_token
from widerank_export.formats.cells import Cells, RawBatch

Keys = NDArray[np.uint64]

LIST_NUMBER = "widerank_list"
"""The group of a file that has a row per list and no column to name the lists."""


def group_keys(batch: RawBatch, group: str | None, user_id: str | None) -> Keys:
    """A number for each row's list, the same in every batch and run; 0 for a row in no list.

    Two users never share a list, even in a log whose list ids start again each day.
    """
    if group is None or group not in batch:
        return np.zeros(batch.length, np.uint64)
    keys = id_keys(batch[group])
    if user_id is not None and user_id in batch:
        keys += (keys != 0) * id_keys(batch[user_id], seed=1)
    return keys


def id_keys(ids: Cells, seed: int = 0) -> Keys:
    """A hash of each row's id, or 0 if it is missing."""
    tokens = map(id_token, ids.texts.to_list())
    hashes = (xxh3_64_intdigest(token.encode(), seed) if token else 0 for token in tokens)
    return np.fromiter(hashes, np.uint64, len(ids.texts))[ids.index]


def holds_groups(cells: Cells) -> bool:
    """Whether a column puts rows together. Many logs give every row its own `impression_id`."""
    keys = id_keys(cells)
    keys = keys[keys != 0]
    return 1 < len(np.unique(keys)) <= 0.99 * len(keys)
