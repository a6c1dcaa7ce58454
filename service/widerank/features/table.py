"""The users' or items' features that a version keeps, so that an id is enough in a request."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from widerank.features.arrays import Texts, map_array
from widerank.features.spec import FIRST_KNOWN, Codes
from widerank.features.values import Value
from widerank.features.vocabulary import Vocabulary


@dataclass(frozen=True)
class Table:
    """A table has every id of its id feature's vocabulary, and usually more."""

    ids: Vocabulary
    """An id's code here is its row in `codes`."""
    codes: Codes
    """[ids.size, the side's width]. Row MISSING is all missing; so is row UNKNOWN, but for
    the id feature, which is UNKNOWN there."""
    records: Texts
    """For each id, a JSON object of its raw values, without the id and without missing ones."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        ids, records = Vocabulary.open(folder / "ids"), Texts.open(folder / "records")
        return cls(ids, map_array(folder / "codes.npy"), records)

    def save(self, folder: Path) -> None:
        self.ids.save(folder / "ids")
        self.records.save(folder / "records")
        np.save(folder / "codes.npy", self.codes)

    def record(self, row: int) -> dict[str, Value]:
        if row < FIRST_KNOWN:
            return {}
        record: dict[str, Value] = msgspec.json.decode(self.records[row - FIRST_KNOWN])
        return record
