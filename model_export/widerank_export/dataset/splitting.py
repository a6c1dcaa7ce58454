"""Which of a log's rows validate, and whether both parts have enough to go on."""

from dataclasses import replace

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank_export.formats.cells import Integers, Mask
from widerank_export.schema.config import DataConfig
from widerank_export.schema.log import Log, Part, sample_times
from widerank_export.schema.outcomes import read_weights

VALID_SHARE = 0.1
VALID_ROWS = 300_000
"""More would settle no metric further, and the latest rows are the best ones to learn from."""

_JUDGED_ROWS = 100
_MOST_HELD = 0.6


def split_log(log: Log, config: DataConfig) -> Log:
    if config.valid is None:
        share = config.valid_share or min(VALID_SHARE, VALID_ROWS / log.rows)
        log = _by_time(log, share) or _spread(log, share)
    _check_classes(log, config)
    _check_weights(log)
    return log


def _by_time(log: Log, share: float) -> Log | None:
    times = sample_times(log.parts)
    # Rows of one instant stay together, so the cut is at the nearest change of time.
    changes = np.flatnonzero(np.diff(times)) + 1
    later = 1 - changes / max(len(times), 1)
    usable = (later >= share / 5) & (later <= 0.5)
    if not usable.any():
        return None
    cut = times[changes[usable][np.abs(later[usable] - share).argmin()]]
    parts = [replace(part, held=np.asarray(part.times()) >= cut) for part in log.parts]
    parts = _with_whole_lists(log, parts)
    # Where lists stay open throughout the log, they leave too little to train on.
    if sum(part.held.sum() for part in parts) > _MOST_HELD * log.rows:
        return None
    return replace(log, parts=parts, split=f"the latest by {log.roles.time}")


def _with_whole_lists(log: Log, parts: list[Part]) -> list[Part]:
    """Also holds back the rest of every list that has a validation row."""
    if log.roles.group is None:
        return parts
    keys = [log.groups(part)[part.held] for part in parts if part.held.any()]
    held = pl.Series(np.setdiff1d(np.concatenate([np.zeros(1, np.uint64), *keys]), np.uint64(0)))
    return [
        replace(part, held=part.held | pl.Series(log.groups(part)).is_in(held.implode()).to_numpy())
        for part in parts
    ]


def _spread(log: Log, share: float) -> Log:
    split = "spread through the log"
    if log.roles.time:
        reason = "cannot part the lists" if log.roles.group else "has too few values to split on"
        split += f", since {log.roles.time} {reason}"
    parts = []
    for part in log.parts:
        keys = log.groups(part)
        held = np.where(keys == 0, part.spread(share), keys / 2.0**64 < share)
        parts.append(replace(part, held=held))
    if log.rows * share >= _JUDGED_ROWS:
        for label in (0, 1):
            _hold_one([(part, log.labels(part) == label) for part in parts])
    return replace(log, parts=_with_whole_lists(log, parts), split=split)


def _hold_one(having: list[tuple[Part, Mask]]) -> None:
    """Rare positives may all miss the validation rows by chance."""
    missed = not any(part.held[rows].any() for part, rows in having)
    if missed and sum(rows.sum() for _, rows in having) > 1:
        part, rows = next((part, rows) for part, rows in having if rows.any())
        part.held[rows.argmax()] = True


def _check_weights(log: Log) -> None:
    if log.roles.weight is None:
        return
    weighed: set[int] = set()
    for part in log.parts:
        labels = log.labels(part)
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
        labels = log.labels(part)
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
