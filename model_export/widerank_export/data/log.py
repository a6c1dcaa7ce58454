"""A training log, read once into scratch files and split into training and validation rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import Spec
from widerank_export.data.cells import Batch, Cells, Doubles, Integers, Mask, Origin
from widerank_export.data.config import DataConfig
from widerank_export.data.files import Source
from widerank_export.data.outcomes import read_labels, read_weights
from widerank_export.data.roles import Roles, find_roles
from widerank_export.data.times import Clock

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SAMPLED_TIMES = 500_000
_JUDGED_ROWS = 100


@dataclass(frozen=True)
class Part:
    """A batch of the log, and what is known of its rows."""

    batch: Batch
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

    @property
    def rows(self) -> int:
        return sum(part.batch.length for part in self.parts)

    def columns(self) -> dict[str, str]:
        """Every column's first spelling, by folded name."""
        columns: dict[str, str] = {}
        for key, name in chain.from_iterable(source.columns.items() for source in self.sources):
            columns.setdefault(key, name)
        return columns

    def validation(self) -> Iterator[Batch]:
        return (part.batch.take(part.held) for part in self.parts if part.held.any())


def read_log(paths: Sequence[Path], config: DataConfig, scratch: Path, was: Spec | None) -> Log:
    if not paths:
        raise InputError("no log was given; name at least one file")
    given = [*paths, *filter(None, [config.valid])]
    for path, count in Counter(path.resolve() for path in given).items():
        if count > 1:
            raise InputError(f"{path} is given twice, so its rows would count twice; give it once")
    expected = [config.label, config.user_id or "user_id", config.item_id or "item_id"]
    sources = [Source(path, expected) for path in paths]
    valid = Source(config.valid, expected) if config.valid else None
    readers = [source.batches() for source in filter(None, [*sources, valid])]
    first = next(readers[0])
    readers[0] = chain([first], readers[0])
    roles = find_roles(sources, valid, first, config, was)
    positive = config.positive
    if positive is None and was and was.label.casefold() == roles.label.casefold():
        positive = was.positive

    scratch.mkdir(parents=True, exist_ok=True)
    parts: list[Part] = []
    start = 0
    for place, reader in enumerate(readers):
        batches = []
        for number, batch in enumerate(reader):
            batches.append(_spool(batch, scratch / f"{place}-{number}"))
            read_labels(batches[-1][roles.label], positive)
        time = roles.time if roles.time in batches[0] else None
        clock = Clock((batch[time] for batch in batches if time), config.time_format)
        for batch in batches:
            time_file = scratch / f"times-{start}"
            if time:
                clock.seconds(batch[time]).tofile(time_file)
            held = np.full(batch.length, place == len(sources))
            parts.append(Part(batch, start, held, time_file if time else None))
            start += batch.length

    log = Log(sources, roles, positive, parts, f"from {config.valid}")
    if valid is None:
        log = _split(log, config.valid_share)
    _check_classes(log, config)
    _check_weights(log)
    return log


def _spool(batch: Batch, stem: Path) -> Batch:
    columns = {}
    for number, key in enumerate(batch.columns):
        cells, path = batch[key], Path(f"{stem}-{number}")
        cells.texts.to_frame("text").write_ipc(path.with_suffix(".arrow"), compression="lz4")
        np.save(path.with_suffix(".npy"), cells.index)
        columns[key] = partial(_load, path, cells.origin, cells.rows)
    return Batch(batch.length, columns)


def _load(path: Path, origin: Origin, rows: range | Integers) -> Cells:
    texts = pl.read_ipc(path.with_suffix(".arrow").read_bytes()).to_series()
    return Cells(texts, np.load(path.with_suffix(".npy")), origin, rows)


def sample_times(parts: Sequence[Part]) -> Doubles:
    """Enough of the times to find their quantiles, sorted."""
    share = _SAMPLED_TIMES / sum(part.batch.length for part in parts)
    some = [times[part.spread(share)] for part in parts if (times := part.times()) is not None]
    return np.sort(np.concatenate([np.empty(0), *some]))


def _split(log: Log, share: float) -> Log:
    times = sample_times(log.parts)
    # Rows of one instant stay together, so the cut is at the nearest change of time.
    changes = np.flatnonzero(np.diff(times)) + 1
    later = 1 - changes / max(len(times), 1)
    usable = (later >= share / 5) & (later <= 0.5)
    if usable.any():
        cut = times[changes[usable][np.abs(later[usable] - share).argmin()]]
        parts = [replace(part, held=np.asarray(part.times()) >= cut) for part in log.parts]
        return replace(log, parts=parts, split=f"the latest by {log.roles.time}")
    split = "spread through the log"
    if log.roles.time:
        split += f", since {log.roles.time} has too few values to split on"
    parts = [replace(part, held=part.spread(share)) for part in log.parts]
    labels = [read_labels(part.batch[log.roles.label], log.positive) for part in parts]
    for label in (0, 1):
        # Rare positives may all miss the validation rows by chance.
        having = [(part, own == label) for part, own in zip(parts, labels, strict=True)]
        missed = not any(part.held[rows].any() for part, rows in having)
        if (
            missed
            and sum(rows.sum() for _, rows in having) > 1
            and log.rows * share >= _JUDGED_ROWS
        ):
            part, rows = next(each for each in having if each[1].any())
            part.held[rows.argmax()] = True
    return replace(log, parts=parts, split=split)


def _check_weights(log: Log) -> None:
    if log.roles.weight is None:
        return
    weighed: set[int] = set()
    for part in log.parts:
        labels = read_labels(part.batch[log.roles.label], log.positive)
        counted = ~part.held & (read_weights(part.batch, log.roles.weight) > 0)
        weighed.update(np.unique(labels[counted]).tolist())
    if len(weighed) < 2:
        raise InputError(
            f"{log.sources[0].path}: column {quoted(log.roles.weight)} weighs every "
            f"{'negative' if 0 not in weighed else 'positive'} training row as 0; "
            "give both kinds some weight, or leave out --weight"
        )


def _check_classes(log: Log, config: DataConfig) -> None:
    counts = np.zeros(4, np.int64)
    for part in log.parts:
        labels = read_labels(part.batch[log.roles.label], log.positive)
        counts += np.bincount(2 * part.held + labels, minlength=4)
    train, valid = counts.reshape(2, 2)
    files = str(log.sources[0].path) + " and the other logs" * (len(log.sources) > 1)
    column = f"column {quoted(log.roles.label)}"

    def only(classes: Integers) -> str:
        return f"{column} has only {'positive' if classes[1] else 'negative'} labels"

    if not (train if config.valid else train + valid).all():
        remedy = "training needs rows of both kinds"
        if log.positive:
            seen = ", ".join(map(quoted, log.parts[0].batch[log.roles.label].texts.sort().head(5)))
            remedy = f"change --positive {quoted(log.positive)} to part values such as {seen}"
        raise InputError(f"{files}: {only(train)}; {remedy}")
    remedy = "give more rows, or validate on a file of your own with --valid"
    if not valid.any():
        raise InputError(f"{files}: {log.rows} rows are too few to validate on; {remedy}")
    if not train.all():
        raise InputError(f"{files}: {only(train)} outside the validation rows; {remedy}")
    if not valid.all() and config.valid:
        raise InputError(f"{config.valid}: {only(valid)}; validation needs rows of both kinds")
    if not valid.all() and valid.sum() >= _JUDGED_ROWS:
        raise InputError(f"{files}: {only(valid)} in the validation rows ({log.split}); {remedy}")
