"""A model's heads: which columns they are, and what a row says of each."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from widerank.errors import InputError, quoted
from widerank.features.spec import Floats, Head, Spec, fold
from widerank_export.formats.cells import Cells, Mask, RawBatch
from widerank_export.formats.files import Source
from widerank_export.formats.reading import split_names
from widerank_export.schema.config import DataConfig
from widerank_export.schema.outcomes import (
    Labels,
    check_rule,
    parse_amounts,
    parse_labels,
    read_labels,
)

MOST_HEADS = 32

_STRAY_SHARE = 0.01
"""Of an outcome's positives, how many may lack the outcome that it follows, as lost events do."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def named_heads(
    logs: Sequence[Source], valid: Sequence[Source], config: DataConfig, previous: Spec | None
) -> tuple[Head, ...]:
    """The labels and then the amounts. Every file needs the first, and some log each other one."""
    labels = config.label
    if isinstance(labels, str):
        labels = (labels,) if labels in logs[0] else split_names(labels)
    named = [*map(Head, labels), *(Head(name, is_amount=True) for name in config.amount)]
    if not named:
        raise InputError("the label's name is empty; pass --label COL")
    if len(named) > MOST_HEADS:
        raise InputError(f"{len(named):,} heads are too many; give up to {MOST_HEADS}")
    heads = []
    for head in named:
        option = "--amount" if head.is_amount else "--label"
        remedy = f"add it, or name the right column with {option}"
        having = [source for source in logs if head.name in source] or logs
        sources = [*logs, *valid] if head is named[0] else having
        spellings = [source.require(head.name, remedy) for source in sources]
        heads.append(replace(head, name=spellings[0]))
    return _in_order_of(previous.heads, heads) if previous else tuple(heads)


def _in_order_of(earlier: Sequence[Head], heads: list[Head]) -> tuple[Head, ...]:
    """A warm start keeps each head's place and rule. The first head may have a new name."""
    unplaced = {fold(head.name): head for head in heads}
    if len(unplaced) < len(heads):
        return tuple(heads)  # The check of the roles refuses these.
    placed = []
    for old in earlier:
        is_first, same = old is earlier[0], unplaced.get(fold(old.name))
        head = heads[0] if is_first else same
        if head is None or head.is_amount != old.is_amount or same not in (None, head):
            role = ("first " if is_first else "") + ("amount" if old.is_amount else "label")
            raise InputError(
                f"the version to start from has {quoted(old.name)} as its {role}; keep it so, "
                "since a warm start can only add heads, or train without --warm-start"
            )
        del unplaced[fold(head.name)]
        placed.append(replace(head, positive=old.positive) if same else head)
    return (*placed, *unplaced.values())


def with_rule(
    heads: Sequence[Head], rule: str | None, columns: Callable[[str], Iterable[Cells]]
) -> tuple[Head, ...]:
    """`--positive` is for the first label, and for any other that is not already 0 or 1."""
    if rule is None:
        return tuple(heads)
    if heads[0].is_amount:
        raise InputError("--positive is a rule for a label; leave it out, or give --label too")

    def needs_rule(head: Head) -> bool:
        return head is heads[0] or not (head.is_amount or all(map(_is_plain, columns(head.name))))

    ruled = [replace(head, positive=rule) if needs_rule(head) else head for head in heads]
    if changed := [new.name for new, old in zip(ruled, heads, strict=True) if new != old]:
        check_rule(rule, (cells for name in changed for cells in columns(name)))
    return tuple(ruled)


def _is_plain(cells: Cells) -> bool:
    """A stray word does not make a column of 0s and 1s need a rule, but a count of 2 does."""
    labels = parse_labels(cells, None)
    is_number = ~np.isnan(cells.try_numbers()[0])
    return not (labels.bad & is_number).any() and labels.bad[cells.index].mean() <= _STRAY_SHARE


def with_prerequisites(heads: Sequence[Head], batches: Iterable[RawBatch]) -> tuple[Head, ...]:
    """Sets each head's `follows`: the rarest label that it needs, as a purchase needs a click."""
    heads = [replace(head, follows=None) for head in heads]
    if len(heads) == 1:
        return tuple(heads)
    together, without = np.zeros((2, len(heads), len(heads)))
    for batch in batches:
        outcomes = read_outcomes(batch, heads)
        positive = (outcomes > 0).astype(np.float32)
        together += positive.T @ positive
        without += positive.T @ (outcomes == 0)
    counts = together.diagonal()
    for place, count in enumerate(counts):
        needed = [
            other
            for other, head in enumerate(heads)
            if not head.is_amount and counts[other] > count and together[place, other] > count / 2
            if without[place, other] <= _STRAY_SHARE * count
        ]
        if needed:
            rarest = heads[min(needed, key=counts.__getitem__)]
            heads[place] = replace(heads[place], follows=rarest.name)
    return tuple(heads)


def parse_head(cells: Cells, head: Head) -> Labels:
    return parse_amounts(cells)[1] if head.is_amount else parse_labels(cells, head.positive)


def read_outcomes(batch: RawBatch, heads: Sequence[Head]) -> Floats:
    """[rows, heads]: 0 or 1 for a label, an amount's value, and NaN where it is unknown."""
    by_name = {head.name: head for head in heads}
    columns: dict[str, Floats] = {}

    def column(head: Head) -> Floats:
        if head.name not in columns:
            if head.name not in batch:
                return np.full(batch.length, np.nan, np.float32)
            values = _values(cells := batch[head.name], head)
            if earlier := by_name.get(head.follows or ""):
                values = _over_all_rows(values, column(earlier), cells)
            columns[head.name] = values
        return columns[head.name]

    return np.stack([column(head) for head in heads], 1)


def stored_labels(batch: RawBatch, heads: Sequence[Head]) -> np.typing.NDArray[np.number]:
    """As `Examples.labels` has them."""
    if len(heads) == 1 and not heads[0].is_amount:
        return read_labels(batch[heads[0].name], heads[0].positive)
    return read_outcomes(batch, heads)


def _values(cells: Cells, head: Head) -> Floats:
    if head.is_amount:
        return parse_amounts(cells)[0].astype(np.float32)[cells.index]
    labels = parse_labels(cells, head.positive)
    values = np.where(labels.positive | labels.negative, labels.positive, np.nan)
    return values.astype(np.float32)[cells.index]


def _over_all_rows(values: Floats, earlier: Floats, cells: Cells) -> Floats:
    """Where the outcome that must come first did not happen, this one is 0 and not unknown.

    If it is known after only a share of the earlier outcome's positives, then only that share of
    the zeros is kept. Keeping them all would make it look rarer than it is.
    """
    known_after = ~np.isnan(values[earlier > 0])
    share = known_after.mean() if len(known_after) else 1.0
    kept: Mask = cells.row_numbers() * _GOLDEN_RATIO % 1 < share
    filled = np.where(kept, np.nan_to_num(values), np.float32(np.nan))
    return np.where(earlier == 0, filled, values)
