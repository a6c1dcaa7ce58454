"""Values that widerank works out for each candidate, and that formulas and rules may name."""

from collections.abc import Callable

from widerank.features.contract import Array
from widerank.ranking.assembler import Assembled
from widerank.repository.version import Version

Derive = Callable[[Assembled], Array]
"""Gives a number or a boolean for each candidate. It may show what is stored about the user."""


def derived_values(version: Version) -> dict[str, Derive]:
    """By name, those that a version offers. A column with the same name takes their place."""
    return {}
