"""What the reader of each format provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl
import pyarrow as pa

from widerank.errors import InputError

Objects = list[dict[str, Any]]

MOST_SKIPPED = 0.01


@dataclass(frozen=True)
class Block:
    """Some of a file's rows: as text, and in the types that the file gave them."""

    text: pl.DataFrame
    original: pl.DataFrame | pa.Table | Objects


@dataclass
class Skipped:
    """The lines that could not be read as rows."""

    count: int = 0
    first: str = ""
    """Where the first one is, and what is wrong with it."""
    remedy: str = ""

    def add(self, problem: str, remedy: str, lines: int = 1) -> None:
        if not self.count:
            self.first, self.remedy = problem, remedy
        self.count += lines

    def check(self, rows: int) -> None:
        """Raises if they are too many beside `rows` good ones."""
        if self.count > MOST_SKIPPED * (rows + self.count):
            raise InputError(
                f"{self.first}; {self.remedy} ({self.count:,} of {rows + self.count:,} lines "
                f"cannot be read, and at most {MOST_SKIPPED:.0%} are skipped)"
            )


class FileReader(Protocol):
    """One file, whose header has been read. It is not held open."""

    @property
    def header(self) -> list[str]: ...

    @property
    def has_rows(self) -> bool: ...

    @property
    def layout(self) -> object:
        """Files whose layouts are equal can share a block."""

    def chunks(self, most_rows: int, skipped: Skipped) -> Iterator[tuple[Any, int]]:
        """The rows, a piece at a time, each piece with its size in bytes."""

    def join(self, chunks: Sequence[Any]) -> Block:
        """A block of chunks, which may come from several files of this layout."""
