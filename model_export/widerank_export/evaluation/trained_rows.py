"""Remembers which rows a version trained on, so that it is never judged on them unawares.

A model scores its training rows far better than new ones. Where two logs overlap, that would hold
back every new version.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from widerank.features.contract import Array, Rows
from widerank.features.spec import LOG_SIDES, UNKNOWN, Codes, Side
from widerank_export.dataset.examples import Examples
from widerank_export.formats.cells import Doubles, Mask

FILE_NAME = "trained-rows.npz"

Hashes = NDArray[np.uint64]

_ROWS_PER_WORD = 4
_BITS_PER_ROW = 5  # With four rows in a 64-bit word, 0.5% of other rows match by collision.
_MOST_WORDS = 1 << 25
_CHUNK_CODES = 1 << 20
_HARMLESS_OVERLAP = 0.05


def save_trained_rows(folder: Path, train: Examples, valid: Examples) -> None:
    """Write a Bloom filter of the training rows' ids and features, and the time that they span.

    Beside it goes the share of the validation rows that match it, most often because the same
    user was shown the same item again.
    """
    words = np.zeros(min(len(train) // _ROWS_PER_WORD + 1, _MOST_WORDS), np.uint64)
    for hashes in _all_hashes(train):
        np.bitwise_or.at(words, *_places(hashes, len(words)))
    chance = np.concatenate([_holds(words, hashes) for hashes in _all_hashes(valid)]).mean()
    span = (-np.inf, np.inf) if train.times is None else (train.times[0], train.times[-1])
    np.savez(folder / FILE_NAME, words=words, chance=chance, span=span)


class TrainedRows:
    """Give it a log a batch at a time, and then ask which of the rows a version trained on."""

    def __init__(self, folder: Path) -> None:
        self._stored: dict[str, Array] = {}
        if (folder / FILE_NAME).is_file():
            with np.load(folder / FILE_NAME) as stored:
                self._stored = dict(stored)
        self._matches: list[Mask] = []
        self._possible = 0

    def add(self, rows: Rows, places: Mapping[Side, Codes], times: Doubles | None) -> None:
        """`rows` and `places` are as the version encodes them. A time may be NaN."""
        ids = [places[side] for side in Side if side in places]
        possible = np.full(rows.size, bool(self._stored))
        for table_rows in ids:
            possible &= table_rows != UNKNOWN
        if times is not None and "span" in self._stored:
            first, last = self._stored["span"]
            possible &= ~((times < first) | (times > last))
        self._possible += int(possible.sum())
        self._matches.append(possible & self._in_filter(rows, ids) if possible.any() else possible)

    def found(self) -> Mask:
        """No row, unless more of them match than would in a log that does not overlap."""
        matches = np.concatenate(self._matches)
        expected = self._possible * float(self._stored.get("chance", 0))
        allowed = expected + 3 * np.sqrt(expected) + _HARMLESS_OVERLAP * self._possible
        return matches if matches.sum() > allowed else np.zeros_like(matches)

    def _in_filter(self, rows: Rows, ids: Sequence[Codes]) -> Mask:
        if "words" in self._stored:
            return _holds(self._stored["words"], _hashes(rows, ids))
        # Format 1 set one bit for a row's features, without its ids.
        bits, hashes = self._stored["bits"], _hashes(rows, ()) >> 32
        return np.asarray(bits[(hashes >> 3) % len(bits)] >> (hashes & 7) & 1, np.bool_)


def _all_hashes(examples: Examples) -> Iterator[Hashes]:
    size = max(1, _CHUNK_CODES // examples.layout.encoder.width)
    for start in range(0, len(examples), size):
        chunk = slice(start, start + size)
        ids = [column[chunk] for column in (examples.users, examples.items) if column is not None]
        yield _hashes(examples.rows(chunk), ids)


def _hashes(rows: Rows, ids: Sequence[Codes]) -> Hashes:
    """Stored filters depend on this hash.

    `ids` are rows of the version's tables. The features alone would not do, since all rare and
    new ids share one code there.
    """
    columns = [rows[side] for side in LOG_SIDES]
    codes = np.column_stack([*columns, *ids]).astype(np.uint64)
    factors = [xxh3_64_intdigest(b"%d" % column) for column in range(codes.shape[1])]
    return codes @ np.array(factors, np.uint64)


def _holds(words: Hashes, hashes: Hashes) -> Mask:
    word, bits = _places(hashes, len(words))
    return np.asarray(words[word] & bits == bits)


def _places(hashes: Hashes, words: int) -> tuple[Hashes, Hashes]:
    """Each row's word, and its bits in that word."""
    mixed = (hashes ^ hashes >> 32) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.zeros_like(hashes)
    for number in range(_BITS_PER_ROW):
        bits |= 1 << (mixed >> (58 - 6 * number) & 63)
    return (hashes >> 32) % words, bits
