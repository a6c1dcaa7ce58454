"""The users' or items' features that a version keeps, so that an id is enough in a request."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from widerank.features.arrays import Texts, map_array
from widerank.features.contract import CODES, Array, Input, Tensors
from widerank.features.spec import FIRST_KNOWN, Codes
from widerank.features.values import Value
from widerank.features.vocabulary import Vocabulary


@dataclass(frozen=True)
class Table:
    """A table has every id of its id feature's vocabulary, and usually more."""

    ids: Vocabulary
    """An id's code here is its row in `tensors`."""
    tensors: Tensors
    """The side's inputs. Row MISSING is all missing. So is row UNKNOWN, except for the id
    feature, which is UNKNOWN there if it has a vocabulary."""
    records: Texts
    """For each id, a JSON object of its raw values, without the id and without missing ones."""
    extras: Texts | None = None
    """The same for `Spec.extras`. They are kept apart, so that they stay out of the logs."""

    @classmethod
    def open(cls, folder: Path, inputs: Iterable[Input]) -> Self:
        tensors = {tensor.name: map_array(folder / _file(tensor.name)) for tensor in inputs}
        ids, records = Vocabulary.open(folder / "ids"), Texts.open(folder / "records")
        extras = Texts.open(folder / "extras") if (folder / "extras").is_dir() else None
        return cls(ids, tensors, records, extras)

    def save(self, folder: Path) -> None:
        self.ids.save(folder / "ids")
        self.records.save(folder / "records")
        if self.extras:
            self.extras.save(folder / "extras")
        for name, rows in self.tensors.items():
            np.save(folder / _file(name), rows)

    def take(self, rows: Array | list[int]) -> Tensors:
        """A copy of some rows."""
        return {name: tensor.take(rows, 0) for name, tensor in self.tensors.items()}

    def record(self, row: int) -> dict[str, Value]:
        if row < FIRST_KNOWN:
            return {}
        record: dict[str, Value] = msgspec.json.decode(self.records[row - FIRST_KNOWN])
        return record


def record_texts(records: Texts, rows: Codes) -> list[memoryview]:
    """Some rows' JSON from `Table.records` or `Table.extras`. It is empty outside the table."""
    data, offsets = records.data.data, records.offsets
    # Outside the table, clipping makes the start and the end equal.
    starts = offsets.take(rows - FIRST_KNOWN, mode="clip").tolist()
    ends = offsets.take(rows - (FIRST_KNOWN - 1), mode="clip").tolist()
    return [data[start:end] for start, end in zip(starts, ends, strict=True)]


def _file(input_name: str) -> str:
    return f"{input_name.partition('_')[2] or CODES}.npy"
