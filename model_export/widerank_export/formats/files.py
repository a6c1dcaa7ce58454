"""Files of rows in any supported format, read as batches of text."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.formats.blocks import Block, Skipped
from widerank_export.formats.cells import Cells, Origin, RawBatch
from widerank_export.formats.delimited import Delimited
from widerank_export.formats.header import split_type
from widerank_export.formats.numbers import Mark, decimal_mark
from widerank_export.formats.parquet import Parquet
from widerank_export.formats.reading import Reading
from widerank_export.formats.shard import Shard, explaining_errors
from widerank_export.messages import counted

BATCH_ROWS = 1 << 17
JOINED_BYTES = 8 << 20
"""Small files are joined into blocks of about this size, since each batch has a fixed cost."""

_HOPELESS_LINES = 10_000

_log = logging.getLogger(__name__)


class Source:
    """A file, or several of one layout. Its rows can be read any number of times."""

    def __init__(
        self, path: Path, expected: Collection[str] = (), shards: Sequence[Shard] = ()
    ) -> None:
        """`expected` names some columns that the header may have, to tell it from a title.

        `shards` are the opened files that `path` stands for. Without them, it is one file.
        """
        self.path = path
        self._shards = shards or [Shard.open(path, expected, Reading())]
        self._reader = self._shards[0].reader
        self.files = [shard.path for shard in self._shards]
        self.partitions = list(self._shards[0].partitions)
        """The last of the columns, which come from the names of folders."""
        self.names: list[str] = []
        """The columns, as the file spells them."""
        self.columns: dict[str, str] = {}
        """The same without stray spaces, by folded name."""
        self.declared: dict[str, str] = {}
        """The types in a RecBole header, by folded name. See `Origin.declared`."""
        self.skipped = Skipped()
        """The truncated and ragged lines, once the rows have been read to the end."""
        self._name_columns(set(map(fold, expected)))

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.columns

    def require(self, name: str, remedy: str) -> str:
        """The file's spelling of a column that it must have."""
        if name not in self:
            raise missing_column(str(self.path), list(self.columns.values()), name, remedy)
        return self.columns[fold(name)]

    def schema(self) -> pa.Schema | None:
        """The types of the columns, if the file declares them. Partitions are not among them."""
        return self._reader.layout if isinstance(self._reader, Parquet) else None

    def batches(self) -> Iterator[RawBatch]:
        return (batch for batch, _ in self.blocks())

    def blocks(self) -> Iterator[tuple[RawBatch, Block]]:
        """A few lines that cannot be read are skipped with a warning, and more are an error."""
        row, skipped, starts = 1, Skipped(), list[tuple[int, Path]]()
        mark: Mark = "."
        for pieces in self._pieces(skipped, starts):
            block = self._join(pieces)
            for start in range(0, block.text.height, BATCH_ROWS):
                text = block.text[start : start + BATCH_ROWS]
                if row == 1 and isinstance(self._reader, Delimited):
                    mark = decimal_mark(text, self._reader.dialect.separator)
                rows = range(row, row + text.height)
                columns: dict[str, Callable[[], Cells]] = {}
                for place, (key, name) in enumerate(self.columns.items()):
                    origin = Origin(self.path, name, mark, self.declared.get(key), starts)
                    columns[key] = partial(Cells.of, text[:, place], origin, rows)
                original = block.original[start : start + BATCH_ROWS]
                yield RawBatch(len(rows), columns), Block(text, original)
                row = rows.stop
        skipped.check(row - 1)
        if row == 1:
            raise no_rows(self.path, has_header=True)
        if skipped != self.skipped:
            lines = counted(skipped.count, "broken line")
            _log.warning("Skipped %s. The first is %s.", lines, skipped.first)
        self.skipped = skipped

    def _name_columns(self, expected: Collection[str]) -> None:
        header = self._reader.header
        typed = [split_type(name) for name in header]
        # A model or an option that says `click:float` means the names with their types.
        if not all(kind for _, kind in typed) or any(fold(name) in expected for name in header):
            typed = [(name, None) for name in header]
        typed += [(name, None) for name in self.partitions]
        for number, (given, kind) in enumerate(typed, 1):
            name = given if fold(given) else f"unnamed_{number}"
            if name in self:
                raise InputError(f"{self.path} has two columns named {quoted(name)}; rename one")
            self.names.append(name)
            self.columns[fold(name)] = name.strip()
            if kind:
                self.declared[fold(name)] = kind

    def _pieces(
        self, skipped: Skipped, starts: list[tuple[int, Path]]
    ) -> Iterator[list[tuple[Shard, Any]]]:
        """The chunks of each block. Adds to `starts` how many rows come before each file."""
        pieces: list[tuple[Shard, Any]] = []
        rows = done = size = 0
        for shard in self._shards:
            starts.append((rows, shard.path))
            with explaining_errors(shard.path):
                for chunk, chunk_size in shard.reader.chunks(BATCH_ROWS, skipped):
                    pieces.append((shard, chunk))
                    rows, size = rows + len(chunk), size + chunk_size
                    if skipped.count > max(rows, _HOPELESS_LINES):
                        skipped.check(rows)
                    if size >= JOINED_BYTES or rows - done >= BATCH_ROWS:
                        yield pieces
                        pieces, done, size = [], rows, 0
        if pieces:
            yield pieces

    def _join(self, pieces: list[tuple[Shard, Any]]) -> Block:
        shards, chunks = zip(*pieces, strict=True)
        with explaining_errors(self.path):
            block = self._reader.join(chunks)
        text = block.text
        if self.partitions:
            values = [list(shard.partitions.values()) for shard in shards]
            schema = {f"/{name}": pl.String for name in self.partitions}
            owners = np.arange(len(chunks)).repeat(list(map(len, chunks)))
            text = text.hstack(pl.DataFrame(values, schema, orient="row")[owners])
        text = text.rename(dict(zip(text.columns, self.names, strict=True)))
        return Block(text, text if isinstance(block.original, pl.DataFrame) else block.original)


def no_rows(path: Path, has_header: bool) -> InputError:
    problem = "has a header but no rows" if has_header else "is empty"
    return InputError(f"{path} {problem}; give a file with data in it")


def missing_column(where: str, names: Sequence[str], name: str, remedy: str) -> InputError:
    by_fold = {fold(other): other for other in names}
    if near := get_close_matches(fold(name), by_fold, 1, 0.75):
        hint = f"did you mean {quoted(by_fold[near[0]])}?"
    else:
        shown = ", ".join(quoted(other, 30) for other in names[:12])
        hint = f"it has {shown}{', …' * (len(names) > 12)}"
    return InputError(f"{where} has no column {quoted(name)} ({hint}); {remedy}")
