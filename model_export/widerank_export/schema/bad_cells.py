"""A few bad cells are read as missing, or their rows are skipped. Many are an error."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from widerank.errors import InputError
from widerank.features.spec import fold
from widerank_export.formats.cells import NUMBER_REMEDY, Cells, Mask, RawBatch
from widerank_export.formats.numbers import AMBIGUOUS
from widerank_export.schema.outcomes import (
    BAD_POSITION,
    parse_positions,
)

BAD_SHARE = 0.01
SKIPPED = "are skipped"
MISSING_CELL = "have a cell that is read as missing"


@dataclass
class _Tally:
    """One column's bad cells."""

    share: float
    rows: int = 0
    bad: int = 0
    first: str = ""
    """Where the first bad cell is, and its text."""
    error: str = ""
    words: Counter[str] = field(default_factory=Counter)
    """In a number column, how many rows hold each word that may be a placeholder."""

    def too_many(self) -> bool:
        placeholders = max(self.words.values(), default=0)
        if not 1 < placeholders < self.rows:
            placeholders = 0
        return self.bad - placeholders > self.share * self.rows


class BadCells:
    """Counts bad cells over all the batches of a log. Call `check` after the last one."""

    def __init__(self) -> None:
        self._tallies: dict[tuple[str, str], _Tally] = {}

    def count(
        self, cells: Cells, bad: Mask, problem: str, outcome: str, share: float = BAD_SHARE
    ) -> _Tally:
        """Count a batch of a column, `bad` rows or not. `outcome` says what becomes of those."""
        tally = self._tallies.setdefault((fold(cells.origin.column), outcome), _Tally(share))
        if not tally.bad and bad.any():
            tally.first = cells.describe(int(bad.argmax()), "{}")
            tally.error = cells.describe(int(bad.argmax()), problem)
        tally.rows += len(bad)
        tally.bad += int(bad.sum())
        return tally

    def check(self) -> None:
        for tally in self._tallies.values():
            if tally.too_many():
                raise InputError(
                    f"{tally.error} (bad cells: {tally.bad:,} in {tally.rows:,} rows; "
                    f"the limit is {tally.share:.0%})"
                )

    def notes(self) -> list[str]:
        """A line for each column that had bad cells, with their count and the first of them."""
        return [
            f"{tally.bad:,} of {tally.rows:,} rows {outcome}. The first is {tally.first}."
            for (_, outcome), tally in self._tallies.items()
            if tally.bad
        ]

    def bad_numbers(self, cells: Cells) -> Mask:
        """Count the cells of a number feature, and give which distinct texts are no numbers."""
        _, problems = cells.try_numbers()
        bad = np.zeros(len(cells.texts), np.bool_)
        for place, problem in problems.items():
            # Skipping the likes of `1,234` would drop all of a column's largest values.
            if problem.startswith(AMBIGUOUS):
                raise cells.error(np.arange(len(bad)) == place, f"{problem}; {NUMBER_REMEDY}")
            bad[place] = True
        problem = "expected a number, not {}; " + NUMBER_REMEDY
        tally = self.count(cells, bad[cells.index], problem, MISSING_CELL)
        if problems:
            words = bad & ~cells.texts.str.contains(r"\d").to_numpy()
            rows = cells.counts() * words
            tally.words[cells.texts[int(rows.argmax())].strip().casefold()] += int(rows.max())
        return bad

    def blank_numbers(self, batch: RawBatch, name: str) -> RawBatch:
        """The batch, with a number feature's bad cells made empty."""
        return _blank(batch, name, self.bad_numbers)

    def blank_positions(self, batch: RawBatch, name: str | None) -> RawBatch:
        def bad_positions(cells: Cells) -> Mask:
            _, bad = parse_positions(cells)
            self.count(cells, bad[cells.index], BAD_POSITION, MISSING_CELL)
            return bad

        return _blank(batch, name, bad_positions) if name else batch


def _blank(batch: RawBatch, name: str, find_bad: Callable[[Cells], Mask]) -> RawBatch:
    if name not in batch:
        return batch
    cells = batch[name]
    return replace_texts(batch, cells, find_bad(cells), "")


def replace_texts(batch: RawBatch, cells: Cells, texts: Mask, new: str) -> RawBatch:
    if not texts.any():
        return batch
    # By text and not by place, since a column's texts may be in another order at the next load.
    old = cells.texts.filter(texts).to_list()
    return batch.changed(
        cells.origin.column, lambda loaded: loaded.replaced(loaded.texts.is_in(old).to_numpy(), new)
    )
