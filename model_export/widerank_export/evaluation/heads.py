"""Matches the heads that a log has to those that a version predicts."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from widerank.features.contract import Array
from widerank.features.spec import Head, Spec, fold
from widerank.repository.version import Version


def output_columns(version: Version, heads: Sequence[Head]) -> dict[int, int]:
    """By a head's place, the version's column for it. The first head may have another name."""
    columns = {fold(name): at for at, name in enumerate(version.manifest.contract.heads)}
    found = {place: columns.get(fold(head.name)) for place, head in enumerate(heads)}
    if found[0] is None:
        found = {place: column or None for place, column in found.items()} | {0: 0}
    return {place: column for place, column in found.items() if column is not None}


def in_version_order(version: Version, heads: Sequence[Head], outcomes: Array) -> Array:
    """`outcomes` with a column for each of the version's heads, which is NaN if it has none."""
    ordered = np.full((len(outcomes), len(version.manifest.contract.heads)), np.nan, np.float32)
    columns = output_columns(version, heads)
    ordered[:, list(columns.values())] = outcomes[:, list(columns)]
    return ordered


def heads_to_read(spec: Spec, label: str | None, positive: str | None) -> tuple[Head, ...]:
    """The version's heads, with `label` first. If no head has that name, it stands for the first.

    `positive` replaces the rule of the one that comes first.
    """
    heads = list(spec.heads)
    names = [fold(head.name) for head in heads]
    if label and fold(label) in names:
        heads.insert(0, heads.pop(names.index(fold(label))))
    elif label:
        heads = [replace(h, follows=label) if h.follows == spec.label else h for h in heads]
        heads[0] = replace(heads[0], name=label, positive=None)
    return (replace(heads[0], positive=positive or heads[0].positive), *heads[1:])
