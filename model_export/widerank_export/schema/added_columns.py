"""The columns that `widerank dataset` adds beside the features, and how to recognise them."""

from collections.abc import Callable

ADDED_COLUMNS = ("request_id", "timestamp", "version", "position", "score")
PREFIX = "widerank_"
"""Goes in front of an added column's name if a feature has that name."""


def dataset_time(has: Callable[[str], bool]) -> str | None:
    """The time column, if a file with these columns was written by `widerank dataset`."""
    names = [
        next(filter(has, (PREFIX + name, name)), None)
        for name in ("timestamp", "request_id", "version", "score")
    ]
    return names[0] if all(names) else None
