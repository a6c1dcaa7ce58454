"""Saves memory while a large request is parsed."""

from collections.abc import Sequence
from typing import Any

_MOST_SHARED = 200_000


class StringPool:
    """Keeps one object for equal strings. A million separate ones take 60 MB, and freeing them
    holds up the event loop for 20 ms."""

    def __init__(self) -> None:
        self._strings: dict[str, str] = {}

    def shared(self, values: Sequence[Any]) -> Sequence[Any]:
        """Equal values, which may be lists."""
        kinds = set(map(type, values))
        if kinds == {str}:
            if len(self._strings) > _MOST_SHARED:
                self._strings.clear()
            return list(map(self._strings.setdefault, values, values))
        if list in kinds:
            return [self.shared(value) if type(value) is list else value for value in values]
        return values
