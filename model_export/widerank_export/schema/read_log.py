"""Reads a training log once, into scratch files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from widerank.errors import InputError
from widerank.features.spec import Side, Spec
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.formats.durations import moment
from widerank_export.formats.sources import open_sources
from widerank_export.formats.spool import spool
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.config import DataConfig
from widerank_export.schema.heads import with_prerequisites, with_rule
from widerank_export.schema.joined_time import with_joined_time
from widerank_export.schema.list_rows import ListRows
from widerank_export.schema.log import Log, Part
from widerank_export.schema.positives import as_positives
from widerank_export.schema.roles import find_roles
from widerank_export.schema.since import first_kept, recent_files
from widerank_export.schema.usable_rows import (
    RowFilter,
    check_first_labels,
    check_ids,
    file_clock,
    timed_rows,
)


def read_log(
    paths: Sequence[Path], config: DataConfig, scratch: Path, previous: Spec | None
) -> Log:
    """Only the rows of a validation file are held back as yet; `split_log` does the rest."""
    if not config.since:
        return _read(paths, config, scratch, previous)
    moment(config.since, "--since")  # A mistyped one stops the run before the log is read.
    recent, unread_until = recent_files(paths, config.since)
    log = _read(recent, config, scratch, previous)
    first = _first_kept(log, config.since)
    if first < unread_until:  # The latest row is older than its partition's date says.
        log = _read(paths, config, scratch, previous)
        first = _first_kept(log, config.since)
    return _since(log, config.since, first)


def _read(paths: Sequence[Path], config: DataConfig, scratch: Path, previous: Spec | None) -> Log:
    expected = [*config.outcome_names(), config.user_id or "user_id", config.item_id or "item_id"]
    sources, valid = open_sources(paths, expected, config, config.valid)
    readers = [source.batches() for source in (*sources, *valid)]
    first = next(readers[0])
    readers[0] = chain([first], readers[0])
    roles = find_roles(sources, valid, first, config, previous)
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
    row_filter = RowFilter(heads, roles.weight, whole_column, bad_cells)
    parts: list[Part] = []
    start = 0
    clocks = [file_clock(batches, roles, config.time_format) for batches in files]
    for place, (batches, clock) in enumerate(zip(files, clocks, strict=True)):
        for batch, times in timed_rows(batches, roles, row_filter, clock, bad_cells):
            time_file = scratch / f"times-{start}"
            if times is not None:
                times.tofile(time_file)
            held = np.full(batch.length, place >= len(sources))
            parts.append(Part(batch, start, held, None if times is None else time_file))
            start += batch.length
    row_filter.check()
    if all(part.held.all() for part in parts):
        raise InputError(f"{sources[0].path} has no row to train on; give a file with data in it")
    orders = {clock.shown_month_first for clock in clocks} - {None}
    roles = replace(
        roles,
        heads=with_prerequisites(heads, (part.batch for part in parts)),
        month_first=orders.pop() if len(orders) == 1 else None,
    )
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
