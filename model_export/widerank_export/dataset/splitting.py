"""Which of a log's rows validate, and whether both parts have enough to go on."""

from dataclasses import replace

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import Head
from widerank_export.formats.cells import Integers, Mask
from widerank_export.schema.config import DataConfig
from widerank_export.schema.log import Log, Part, sample_times
from widerank_export.schema.outcomes import read_weights

VALID_SHARE = 0.1
VALID_ROWS = 300_000
"""More rows would hardly sharpen the metrics, and the latest ones are the best to train on."""

_JUDGED_ROWS = 100
_MOST_HELD = 0.6


def split_log(log: Log, config: DataConfig) -> Log:
    if config.valid is None:
        share = config.valid_share or min(VALID_SHARE, VALID_ROWS / log.rows)
        log = _by_time(log, share) or _spread(log, share)
    if config.negatives:
        return log
    counts, weighed = _class_counts(log)
    for head, (train, valid) in zip(log.roles.heads, counts, strict=True):
        _check_classes(log, config, head, train, valid)
    for head, (negatives, positives) in zip(log.roles.heads, weighed, strict=True):
        if not (positives and (negatives or head.is_amount)):
            of_head = f" of {quoted(head.name)}" if len(counts) > 1 else ""
            raise InputError(
                f"{log.sources[0].path}: column {quoted(log.roles.weight)} weighs every "
                f"{'negative' if positives else 'positive'} training row{of_head} as 0; "
                "give both kinds some weight, or leave out --weight"
            )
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
            _hold_one([(part, np.sign(log.outcomes(part)[:, 0]) == label) for part in parts])
    return replace(log, parts=_with_whole_lists(log, parts), split=split)


def _hold_one(having: list[tuple[Part, Mask]]) -> None:
    """Rare positives may all miss the validation rows by chance."""
    missed = not any(part.held[rows].any() for part, rows in having)
    if missed and sum(rows.sum() for _, rows in having) > 1:
        part, rows = next((part, rows) for part, rows in having if rows.any())
        part.held[rows.argmax()] = True


def _class_counts(log: Log) -> tuple[Integers, Integers]:
    """The rows by head, by training or validation, and by class, in which an amount above 0 is
    positive. Then by head and class, the training rows that have some weight."""
    heads = len(log.roles.heads)
    counts, weighed = np.zeros((heads, 2, 2), np.int64), np.zeros((heads, 2), np.int64)
    for part in log.parts:
        outcomes, counted = log.outcomes(part).T, ~part.held
        if log.roles.weight:
            counted &= read_weights(part.batch, log.roles.weight) > 0
        for label, in_class in enumerate((outcomes == 0, outcomes > 0)):
            counts[:, 0, label] += np.count_nonzero(in_class & ~part.held, 1)
            counts[:, 1, label] += np.count_nonzero(in_class & part.held, 1)
            weighed[:, label] += np.count_nonzero(in_class & counted, 1)
    return counts, weighed


def _check_classes(
    log: Log, config: DataConfig, head: Head, train: Integers, valid: Integers
) -> None:
    """Only the first head must have enough to validate on, since another may be very rare."""
    files = str(log.sources[0].path) + " and the other logs" * (len(log.sources) > 1)
    column = f"column {quoted(head.name)}"

    def only(classes: Integers) -> str:
        if head.is_amount:
            return f"{column} has no amount above 0"
        if not classes.any():
            return f"{column} has no labels"
        return f"{column} has only {'positive' if classes[1] else 'negative'} labels"

    def suffices(classes: Integers) -> bool:
        return bool(classes[1] if head.is_amount else classes.all())

    if not suffices(train if config.valid else train + valid):
        remedy = "training needs rows of both kinds"
        if head.positive:
            cells = next(part.batch[head.name] for part in log.parts if head.name in part.batch)
            seen = ", ".join(map(quoted, cells.texts.sort().head(5)))
            remedy = f"change --positive {quoted(head.positive)} to part values such as {seen}"
        raise InputError(f"{files}: {only(train)}; {remedy}")
    remedy = "give more rows, or validate on a file of your own with --valid"
    if not log.validation_parts:
        raise InputError(f"{files}: {log.rows} rows are too few to validate on; {remedy}")
    if not suffices(train):
        raise InputError(f"{files}: {only(train)} outside the validation rows; {remedy}")
    if head is not log.roles.heads[0] or suffices(valid):
        return
    if config.valid:
        raise InputError(f"{config.valid}: {only(valid)}; validation needs rows of both kinds")
    if valid.sum() >= _JUDGED_ROWS or not valid.any():
        raise InputError(f"{files}: {only(valid)} in the validation rows ({log.split}); {remedy}")
