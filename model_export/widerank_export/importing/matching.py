"""Which column of the sample fills which part of which input."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.importing.model_file import ModelInput


@dataclass(frozen=True)
class Slot:
    column: str
    width: int
    is_list: bool


InputLayout = dict[ModelInput, list[Slot]]
"""For each input, what fills a row of it, from left to right."""


def named_columns(inputs: Sequence[str], given: Sequence[str]) -> list[str]:
    """The columns that a model reads, from the names of its inputs and from `--inputs`."""
    return [_parsed(entry)[0] for entry in given] or list(inputs)


def columns_with_a_length(given: Sequence[str]) -> set[str]:
    """The folded names that `--inputs` gives as `name:length`."""
    return {fold(name) for name, length in map(_parsed, given) if length}


def row_width(
    given: Sequence[str], columns: Mapping[str, str], longest: Callable[[str], int | None]
) -> int:
    """Of the one matrix that `--inputs` describes."""
    matrix = ModelInput("", np.dtype(np.float32), (None,))
    return _filled(match([matrix], given, columns, longest)[matrix])


def match(
    inputs: Sequence[ModelInput],
    given: Sequence[str],
    columns: Mapping[str, str],
    longest: Callable[[str], int | None],
) -> InputLayout:
    """`given` is `--inputs`, and `columns` has the sample's spellings by folded name.

    `longest` gives a list column's length, and None for any other column.
    """
    if not given:
        for tensor in inputs:
            if fold(tensor.name) not in columns:
                raise _unmatched(tensor, inputs, columns)
        given = [tensor.name for tensor in inputs]
    pending = list(map(_parsed, given))
    for name, _ in pending:
        if fold(name) not in columns:
            raise InputError(
                f"the sample has no column {quoted(name)}, which --inputs names; "
                f"it has {_listed(columns)}"
            )
    layout: InputLayout = {}
    for place, tensor in enumerate(inputs):
        slots: list[Slot] = []
        width, is_last = tensor.width, place == len(inputs) - 1
        while pending and (not slots or _filled(slots) < (width or (math.inf if is_last else 0))):
            name, length = pending.pop(0)
            column = columns[fold(name)]
            usual = longest(column)
            if usual and not length and width and not slots and len(given) == len(inputs):
                length = width
            slots.append(Slot(column, length or usual or 1, bool(length or usual)))
        layout[tensor] = slots
        if not slots or _filled(slots) != (width or _filled(slots)) or (is_last and pending):
            names = [*(slot.column for slot in slots), *(name for name, _ in pending * is_last)]
            raise InputError(
                f"the input {quoted(tensor.name)} takes {width or 'some'} values in each row, "
                f"which does not fit the columns {quoted(', '.join(names), 200)}; give --inputs "
                "with the columns of every input in order, and a list as NAME:LENGTH"
            )
    return layout


def _parsed(entry: str) -> tuple[str, int | None]:
    name, _, length = entry.rpartition(":")
    return (name, int(length)) if name and length.isdecimal() else (entry, None)


def _filled(slots: Sequence[Slot]) -> int:
    return sum(slot.width for slot in slots)


def _listed(columns: Mapping[str, str]) -> str:
    return quoted(", ".join(columns.values()), 300)


def _unmatched(
    tensor: ModelInput, inputs: Sequence[ModelInput], columns: Mapping[str, str]
) -> InputError:
    remedy = "add that column, or name the columns of all the inputs, in order, with --inputs"
    if len(inputs) == 1 and tensor.width != 1:
        columns_wanted = f"{tensor.width} columns" if tensor.width else "columns"
        remedy = f"name its {columns_wanted}, in order, with --inputs"
    return InputError(
        f"the model's input {quoted(tensor.name)} is not a column of the sample, which has "
        f"{_listed(columns)}; {remedy}"
    )
