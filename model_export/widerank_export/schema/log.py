"""A training log, read once into scratch files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from widerank.errors import InputError
from widerank.features.spec import Floats, Side, Spec
from widerank_export.formats.cells import Cells, Doubles, Mask, RawBatch
from widerank_export.formats.durations import moment
from widerank_export.formats.files import Source
from widerank_export.formats.sources import open_sources
from widerank_export.formats.spool import spool
from widerank_export.formats.table_file import TableFile
from widerank_export.metrics import classes
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.config import DataConfig
from widerank_export.schema.groups import Keys, group_keys
from widerank_export.schema.heads import read_outcomes, with_prerequisites, with_rule
from widerank_export.schema.joined_time import with_joined_time
from widerank_export.schema.list_rows import ListRows
from widerank_export.schema.positives import as_positives
from widerank_export.schema.roles import Roles, find_roles
from widerank_export.schema.since import first_kept, recent_files
from widerank_export.schema.usable_rows import Outcomes, check_first_labels, check_ids, timed_rows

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


def read_log(paths: Sequence[Path], config: DataConfig, scratch: Path, was: Spec | None) -> Log:
    """Only the rows of a validation file are held back as yet; `split_log` does the rest."""
    if not config.since:
        return _read(paths, config, scratch, was)
    moment(config.since, "--since")  # A mistyped one stops the run before the log is read.
    recent, unread_until = recent_files(paths, config.since)
    log = _read(recent, config, scratch, was)
    first = _first_kept(log, config.since)
    if first < unread_until:  # The latest row is older than its partition's date says.
        log = _read(paths, config, scratch, was)
        first = _first_kept(log, config.since)
    return _since(log, config.since, first)


def _read(paths: Sequence[Path], config: DataConfig, scratch: Path, was: Spec | None) -> Log:
    expected = [*config.outcome_names(), config.user_id or "user_id", config.item_id or "item_id"]
    sources, valid = open_sources(paths, expected, config, config.valid)
    readers = [source.batches() for source in (*sources, *valid)]
    first = next(readers[0])
    readers[0] = chain([first], readers[0])
    roles = find_roles(sources, valid, first, config, was)
    if config.since and roles.time is None:
        raise InputError("--since needs the time of each row; name its column with --time")
    first_head = roles.heads[0]
    if config.negatives:
        readers = [map(partial(as_positives, item_id=roles.ids[Side.ITEM]), r) for r in readers]

    scratch.mkdir(parents=True, exist_ok=True)
    bad_cells = BadCells()
    list_rows = ListRows(roles.ids.get(Side.ITEM), roles.heads, roles.group, bad_cells)
    files: list[list[RawBatch]] = []
    longest = 0
    for place, reader in enumerate(readers):
        files.append([])
        for number, (batch, _) in enumerate(chain.from_iterable(map(list_rows.expand, reader))):
            timed = with_joined_time(batch, roles.time)
            spooled, size = spool(timed, scratch / f"{place}-{number}")
            if place == number == 0 and not first_head.is_amount:
                check_first_labels(spooled[roles.label], config.positive or first_head.positive)
            check_ids(spooled, roles.ids.values())
            files[-1].append(spooled)
            longest += size

    def whole_column(name: str) -> Iterator[Cells]:
        return (batch[name] for batch in chain.from_iterable(files) if name in batch)

    heads = with_rule(roles.heads, config.positive, whole_column)
    outcomes = Outcomes(heads, roles.weight, whole_column, bad_cells)
    parts: list[Part] = []
    start = 0
    for place, batches in enumerate(files):
        for batch, times in timed_rows(batches, roles, outcomes, config, bad_cells):
            time_file = scratch / f"times-{start}"
            if times is not None:
                times.tofile(time_file)
            held = np.full(batch.length, place >= len(sources))
            parts.append(Part(batch, start, held, None if times is None else time_file))
            start += batch.length
    outcomes.check()
    if all(part.held.all() for part in parts):
        raise InputError(f"{sources[0].path} has no row to train on; give a file with data in it")
    roles = replace(roles, heads=with_prerequisites(heads, (part.batch for part in parts)))
    return Log(sources, roles, parts, f"from {config.valid}", longest, bad_cells)


def _first_kept(log: Log, since: str) -> float:
    return first_kept(since, (np.asarray(part.times()) for part in log.training_parts))


def _since(log: Log, since: str, first: float) -> Log:
    """Without the training rows that are too old. A validation file is kept whole."""
    training = log.training_parts
    parts = []
    for part in training:
        if (kept := np.asarray(part.times()) >= first).any():
            parts.append(part.keep(kept))
    if not parts:
        raise InputError(
            f"{log.sources[0].path} has no row since {since}; give an earlier time, or a duration "
            "such as 7d, which counts back from the log's latest row"
        )
    rows = sum(part.batch.length for part in parts)
    note = f"--since {since} keeps the latest {rows:,} rows by {log.roles.time}."
    return replace(log, parts=[*parts, *log.parts[len(training) :]], since=note)


def read_tables(log: Log, config: DataConfig) -> dict[Side, TableFile]:
    """What was given as --users and --items."""
    return {
        side: TableFile.read(table, side, name)
        for side, name in log.roles.ids.items()
        if (table := config.table(side))
    }


def sample_times(parts: Sequence[Part]) -> Doubles:
    """Enough of the times to find their quantiles, sorted."""
    share = _SAMPLED_TIMES / sum(part.batch.length for part in parts)
    sampled = [times[part.spread(share)] for part in parts if (times := part.times()) is not None]
    return np.sort(np.concatenate([np.empty(0), *sampled]))
