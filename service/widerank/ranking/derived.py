"""Values that widerank works out for each candidate, and that formulas and rules may name."""

from collections.abc import Callable
from functools import partial

import numpy as np

from widerank.features.contract import Array
from widerank.features.encoder import Field
from widerank.features.spec import Spec
from widerank.ranking.assembler import Assembled
from widerank.repository.version import Version
from widerank.signals.definition import counter_name

Derive = Callable[[Assembled], Array]
"""Gives a number or a boolean for each candidate. It may show what is stored about the user."""


def derived_values(version: Version) -> dict[str, Derive]:
    """By name, those that a version offers. A column with the same name takes their place."""
    values: dict[str, Derive] = {}
    # A history would not do: it is short, and lacks items that the model has no embedding for.
    if pairs := version.encoder.derived.get(counter_name(_pair(version.manifest.spec))):
        values["seen"] = partial(_seen, pairs)
    return values


def _seen(pairs: Field, assembled: Assembled) -> Array:
    if assembled.were_seen:
        return assembled.were_seen()
    # A file's rows come with their signals. A counter's values are all 0 until its first event.
    return np.asarray(pairs.of(assembled.rows).any(1))


def why_not_derived(name: str, spec: Spec) -> str | None:
    """What a version needs in order to offer a value that it lacks, if `name` is one."""
    if name != "seen":
        return None
    return (
        "'seen' needs a version that counts by user and item; train on a log with a time and "
        f'both ids, with add_signals = ["{"*".join(_pair(spec))}"]'
    )


def _pair(spec: Spec) -> tuple[str, str]:
    return spec.user_id or "user_id", spec.item_id or "item_id"
