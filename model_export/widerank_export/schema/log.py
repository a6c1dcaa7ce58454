"""A training log, read once into scratch files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from widerank.features.spec import Spec
from widerank_export.formats.cells import Doubles, Mask, RawBatch
from widerank_export.formats.files import Source
from widerank_export.formats.sources import open_sources
from widerank_export.formats.spool import spool
from widerank_export.formats.times import Clock
from widerank_export.schema.config import DataConfig
from widerank_export.schema.outcomes import check_rule, read_labels
from widerank_export.schema.roles import Roles, find_roles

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
    positive: str | None
    parts: list[Part]
    split: str
    """How the validation rows were chosen, in words."""
    longest_column: int
    """The bytes of its distinct texts."""

    @property
    def rows(self) -> int:
        return sum(part.batch.length for part in self.parts)

    def columns(self) -> dict[str, str]:
        """Every column's first spelling, by folded name."""
        columns: dict[str, str] = {}
        for key, name in chain.from_iterable(source.columns.items() for source in self.sources):
            columns.setdefault(key, name)
        return columns

    def labels(self, part: Part) -> NDArray[np.uint8]:
        return read_labels(part.batch[self.roles.label], self.positive)

    def validation(self) -> Iterator[RawBatch]:
        return (part.batch.take(part.held) for part in self.parts if part.held.any())


def read_log(paths: Sequence[Path], config: DataConfig, scratch: Path, was: Spec | None) -> Log:
    """Only the rows of a validation file are held back as yet; `split_log` does the rest."""
    expected = [config.label, config.user_id or "user_id", config.item_id or "item_id"]
    sources, valid = open_sources(paths, expected, config, config.valid)
    readers = [source.batches() for source in (*sources, *valid)]
    first = next(readers[0])
    readers[0] = chain([first], readers[0])
    roles = find_roles(sources, valid, first, config, was)
    positive = config.positive
    if positive is None and was and was.label.casefold() == roles.label.casefold():
        positive = was.positive

    scratch.mkdir(parents=True, exist_ok=True)
    parts: list[Part] = []
    start = longest = 0
    for place, reader in enumerate(readers):
        batches = []
        for number, batch in enumerate(reader):
            spooled, size = spool(batch, scratch / f"{place}-{number}")
            read_labels(spooled[roles.label], positive)  # A bad label stops a long log early.
            batches.append(spooled)
            longest += size
        time = roles.time if roles.time in batches[0] else None
        clock = Clock((batch[time] for batch in batches if time), config.time_format)
        for batch in batches:
            time_file = scratch / f"times-{start}"
            if time:
                clock.seconds(batch[time]).tofile(time_file)
            held = np.full(batch.length, place >= len(sources))
            parts.append(Part(batch, start, held, time_file if time else None))
            start += batch.length

    if positive and not (was and positive == was.positive):
        check_rule(positive, (part.batch[roles.label] for part in parts))
    return Log(sources, roles, positive, parts, f"from {config.valid}", longest)


def sample_times(parts: Sequence[Part]) -> Doubles:
    """Enough of the times to find their quantiles, sorted."""
    share = _SAMPLED_TIMES / sum(part.batch.length for part in parts)
    some = [times[part.spread(share)] for part in parts if (times := part.times()) is not None]
    return np.sort(np.concatenate([np.empty(0), *some]))
