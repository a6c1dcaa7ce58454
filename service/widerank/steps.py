"""Work that is written as a generator, so that its caller may pause between its short pieces."""

from collections.abc import Generator
from typing import TypeVar, cast

_T = TypeVar("_T")


def run_to_end(steps: Generator[None, None, _T]) -> _T:
    """The work's result, with no pauses."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return cast(_T, end.value)
