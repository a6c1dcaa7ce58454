"""Which value of a feature counts, when several places give one."""

from collections.abc import Mapping
from enum import IntEnum
from typing import TypeVar

from widerank.features.spec import Feature, Side

_T = TypeVar("_T")


class Layer(IntEnum):
    """Where a value comes from. A higher layer's value replaces a lower one's, even with null."""

    TABLE = 0
    """The version's user and item tables."""
    LIVE_USER = 1
    LIVE_ITEM = 2
    """Records in Redis."""
    CONTEXT = 3
    CANDIDATE = 4
    """A candidate of a request, or a row of a log."""

    def may_give(self, feature: Feature) -> bool:
        """What is stored for a user never stands for an item's feature."""
        return not (self is Layer.LIVE_USER and feature.side is Side.ITEM)


def lowest_first(layers: Mapping[Layer, _T]) -> list[tuple[Layer, _T]]:
    """The order in which to apply the layers, each over the ones before."""
    return [(layer, layers[layer]) for layer in sorted(layers)]


def merged(layers: Mapping[Layer, Mapping[str, _T]]) -> dict[str, _T]:
    """The winning value for each name."""
    return {name: value for _, values in lowest_first(layers) for name, value in values.items()}
