"""A training log that has been read: its batches, and which of their rows validate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from widerank.features.spec import Floats, Side
from widerank_export.formats.cells import Doubles, Mask, RawBatch
from widerank_export.formats.files import Source
from widerank_export.metrics import classes
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.groups import Keys, group_keys
from widerank_export.schema.heads import read_outcomes
from widerank_export.schema.roles import Roles

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SAMPLED_TIMES = 500_000


@dataclass(frozen=True)
class Part:
    """A batch of the log, and what is known of its rows."""

    batch: RawBatch
    start: int
    """How many rows come before it, over all files."""
    held: Mask
    """Which rows validate."""
    time_file: Path | None

    def times(self) -> Doubles | None:
        return None if self.time_file is None else np.fromfile(self.time_file)

    def keep(self, rows: Mask) -> "Part":
        """Only these rows. It rewrites the file of times, so this part must not be used again."""
        if (times := self.times()) is not None:
            times[rows].tofile(str(self.time_file))
        return replace(self, batch=self.batch.take(rows), held=self.held[rows])

    def spread(self, share: float) -> Mask:
        """About `share` of the rows, evenly spread with no period; the same ones on any machine.

        Row i of the log, from 1, is chosen if the fraction of i × the golden ratio is < `share`.
        """
        numbers = np.arange(self.start + 1, self.start + 1 + self.batch.length, dtype=np.uint64)
        return numbers * _GOLDEN / 2.0**64 < share


@dataclass(frozen=True)
class Log:
    sources: list[Source]
    """The training files, without the validation file."""
    roles: Roles
    parts: list[Part]
    split: str
    """How the validation rows were chosen, in words."""
    longest_column: int
    """The bytes of its distinct texts."""
    bad_cells: BadCells
    since: str | None = None
    """What `--since` kept, in words."""
    file_roles: Roles | None = None
    """If rows were sampled, the roles without the columns that came with them."""

    @property
    def rows(self) -> int:
        return sum(part.batch.length for part in self.parts)

    @property
    def training_parts(self) -> list[Part]:
        """Those that have a training row. They may have validation rows too."""
        return [part for part in self.parts if not part.held.all()]

    @property
    def validation_parts(self) -> list[Part]:
        return [part for part in self.parts if part.held.any()]

    def columns(self) -> dict[str, str]:
        """Every column's first spelling, by folded name."""
        columns: dict[str, str] = {}
        for key, name in chain.from_iterable(source.columns.items() for source in self.sources):
            columns.setdefault(key, name)
        return columns

    def notes(self) -> list[str]:
        """What was left out or read as missing, a line for each."""
        return [*filter(None, [self.since]), *self.bad_cells.notes()]

    def outcomes(self, part: Part) -> Floats:
        """[rows, heads], with NaN where one is unknown."""
        return read_outcomes(part.batch, self.roles.heads)

    def classes(self, part: Part, head: int = 0) -> Floats:
        """One head's outcomes as 0, 1 or NaN."""
        return classes(self.outcomes(part)[:, head], self.roles.heads[head].is_amount)

    def groups(self, part: Part) -> Keys:
        """A number for each row's list, or 0."""
        return group_keys(part.batch, self.roles.group, self.roles.ids.get(Side.USER))

    def validation(self) -> Iterator[RawBatch]:
        return (part.batch.take(part.held) for part in self.validation_parts)


def sample_times(parts: Sequence[Part]) -> Doubles:
    """Enough of the times to find their quantiles, sorted."""
    share = _SAMPLED_TIMES / sum(part.batch.length for part in parts)
    sampled = [times[part.spread(share)] for part in parts if (times := part.times()) is not None]
    return np.sort(np.concatenate([np.empty(0), *sampled]))
