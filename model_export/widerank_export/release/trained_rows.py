"""Remembers which rows a version trained on, so that it is never judged on them.

A model scores its own training rows far better than new ones. Where two logs overlap, that would
hold back every new version.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from widerank.features.contract import Rows
from widerank.repository.version import Version
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.evaluate import on_validation
from widerank_export.formats.cells import Mask
from widerank_export.training.batches import in_chunks

FILE_NAME = "trained-rows.npz"

_MOST_BYTES = 1 << 28
_HARMLESS_OVERLAP = 0.05


def remember(folder: Path, data: Prepared) -> None:
    """Write a Bloom filter of the training rows' features, of one byte for each row.

    Beside it goes the share of the version's own validation rows that it takes for trained ones:
    some by collision, and all those whose features repeat.
    """
    bits = np.zeros(min(len(data.train), _MOST_BYTES), np.uint8)
    for rows in _all_rows(data.train):
        np.bitwise_or.at(bits, *_places(rows, len(bits)))
    chance = np.concatenate([_holds(bits, rows) for rows in _all_rows(data.valid)]).mean()
    np.savez(folder / FILE_NAME, bits=bits, chance=chance)


def trained_on(version: Version, data: Prepared) -> Mask:
    """Which of `data.valid` the version may have trained on; none, if the logs hardly overlap."""
    none = np.zeros(len(data.valid), np.bool_)
    if not (version.folder / FILE_NAME).is_file():
        return none
    with np.load(version.folder / FILE_NAME) as stored:
        bits, chance = stored["bits"], stored["chance"]
    held = on_validation(version, data, lambda rows: _holds(bits, rows))
    return held if held.mean() > chance + _HARMLESS_OVERLAP else none


def _all_rows(examples: Examples) -> Iterator[Rows]:
    return (batch.rows for batch in in_chunks(examples, np.arange(len(examples))))


def _holds(bits: NDArray[np.uint8], rows: Rows) -> Mask:
    byte, bit = _places(rows, len(bits))
    return bits[byte] & bit > 0


def _places(rows: Rows, size: int) -> tuple[NDArray[np.uint64], NDArray[np.uint8]]:
    """Each row's byte, and its bit in that byte. Stored filters depend on this hash."""
    codes = np.hstack([tensor.view(np.int32) for tensor in rows]).astype(np.uint64)
    factors = [xxh3_64_intdigest(b"%d" % column) for column in range(codes.shape[1])]
    hashes = codes @ np.array(factors, np.uint64) >> 32
    return (hashes >> 3) % size, (1 << (hashes & 7)).astype(np.uint8)
