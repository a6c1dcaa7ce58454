"""What must hold of a model before it can be served."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.contract import Array, Tensors
from widerank.features.spec import fold
from widerank.features.values import Value
from widerank_export.importing.feed import Wiring
from widerank_export.importing.matching import columns_with_a_length
from widerank_export.importing.model_file import ModelFile

TOLERANCE = 1e-4
"""Of a probability, or as a share of a score that is larger than 1."""

_PROBED_ROWS = 37


def difference(scores: Array, expected: Array) -> float:
    gaps = np.abs(scores - expected) / np.maximum(1, np.abs(expected).max(0))
    return float(np.nan_to_num(gaps, nan=np.inf).max())


def check_rows_are_independent(model: ModelFile, feed: Tensors) -> None:
    """A server scores a list in pieces, and reuses an item's work, so no score may need another."""

    def scores(rows: Array) -> Array:
        return np.hstack(model.run({name: tensor[rows] for name, tensor in feed.items()}))

    rows = np.linspace(0, len(next(iter(feed.values()))) - 1, _PROBED_ROWS).astype(np.intp)
    together = scores(rows)
    if difference(scores(rows), together) > TOLERANCE:
        raise InputError(
            f"{model.name} gives other scores each time that it runs; export it in evaluation "
            "mode, with no dropout or sampling"
        )
    for places in (np.arange(_PROBED_ROWS)[::-1], np.array([3, 30]), np.arange(5, 16)):
        if (gap := difference(scores(rows[places]), together[places])) > TOLERANCE:
            raise InputError(
                f"a row's score from {model.name} changes by {gap:.2g} with the other rows in its "
                "batch; export it in evaluation mode, and with no softmax, mean or attention over "
                "the batch"
            )


def check_finite(model: ModelFile, scores: Array) -> None:
    if count := int((~np.isfinite(scores)).any(1).sum()):
        raise InputError(
            f"{model.name} gives a score that is not finite for {count:,} of {len(scores):,} rows "
            "of the sample; check that its numbers are scaled as they were in training"
        )


def missing_value_warnings(
    model: ModelFile, wiring: Wiring, values: Mapping[str, Sequence[Value]]
) -> list[str]:
    """Name the columns without which the model has no score. New users and items lack them."""
    first = {name: list(column[:3]) for name, column in values.items()}
    needed = [
        quoted(name)
        for name, column in first.items()
        if not all(
            np.isfinite(scores).all()
            for scores in model.run(wiring.feed(first | {name: [None] * len(column)}))
        )
    ]
    warning = (
        f"The model's score is not finite when {' or '.join(needed)} is missing or empty. Such "
        "a candidate gets the lowest score of the sample. This can also prevent compression."
    )
    return [warning] if needed else []


def check_padding(model: ModelFile, wiring: Wiring, values: Mapping[str, Sequence[Value]]) -> None:
    """Unless it is given, the side on which lists are padded must not matter."""
    slots = (slot for slots in wiring.layout.values() for slot in slots)
    lists = [x for x in slots if x.is_list and wiring.columns[x.column].indices is not None]
    if wiring.options.padding or not lists:
        return
    short = {name: list(column[-200:]) for name, column in values.items()}
    for slot in lists:
        rows = short[slot.column]
        short[slot.column] = [x[-(slot.width // 2) :] if isinstance(x, list) else x for x in rows]
    on_the_left = replace(wiring, options=msgspec.structs.replace(wiring.options, padding="left"))
    left, right = (np.hstack(model.run(way.feed(short))) for way in (on_the_left, wiring))
    if difference(left, right) > TOLERANCE:
        names = ", ".join(quoted(slot.column) for slot in lists)
        raise InputError(
            f"the scores of {model.name} depend on which end of {names} is padded; pass --padding "
            "left or --padding right, as it was in training"
        )


def check_list_length(
    model: ModelFile, wiring: Wiring, values: Mapping[str, Sequence[Value]]
) -> None:
    """Where a list's length was guessed from the sample, more padding must change no score."""
    given = columns_with_a_length(wiring.options.inputs)
    guessed = [
        slot
        for tensor, slots in wiring.layout.items()
        for slot in slots
        if tensor.width is None and slot.is_list and fold(slot.column) not in given
        if wiring.columns[slot.column].indices is not None
    ]
    if wiring.options.list_length or not guessed:
        return
    layout = {
        tensor: [replace(slot, width=slot.width + (slot in guessed)) for slot in slots]
        for tensor, slots in wiring.layout.items()
    }
    last = {name: list(column[-200:]) for name, column in values.items()}
    try:
        longer = np.hstack(model.run(replace(wiring, layout=layout).feed(last)))
    except (InputError, ValueError):
        return  # It takes no other length, so the guess is right.
    if difference(longer, np.hstack(model.run(wiring.feed(last)))) > TOLERANCE:
        raise length_matters(model.name, [slot.column for slot in guessed])


def length_matters(model: str, columns: Sequence[str]) -> InputError:
    return InputError(
        f"the scores of {model} depend on the length to which {', '.join(map(quoted, columns))} "
        "is padded; pass --list-length, as it was in training"
    )
