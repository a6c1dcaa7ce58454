"""CSV and its relatives, as people save them, read a block at a time with every cell as text."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Self

import polars as pl

from widerank.errors import InputError
from widerank.features.spec import fold

BLOCK_CHARACTERS = 24 << 20

_SEPARATORS = ",\t;|"
_HEADER_LINES = 50

_Row = list[str | None]

csv.field_size_limit(BLOCK_CHARACTERS)


def _width_of_next(reader: Iterator[list[str]]) -> int | None:
    with suppress(csv.Error, StopIteration):
        return len(next(filter(None, reader)))
    return None


@dataclass(frozen=True)
class Dialect:
    path: Path
    separator: str
    header: list[str]
    skipped: int
    """The lines before the first row: any title, and the header."""

    @classmethod
    def find(cls, path: Path, stream: IO[str], expected: Collection[str]) -> Self:
        """The header is the early line that holds most of the `expected` folded names."""
        lines = list(islice(stream, _HEADER_LINES))
        if any("\0" in line for line in lines):
            raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
        best, found = (0, 0, 0, 0), None
        for start in range(len(lines)):
            for separator in _SEPARATORS:
                reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
                with suppress(csv.Error):
                    names, end = next(reader), start + reader.line_num
                    hits = len({fold(name) for name in names}.intersection(expected))
                    filled = sum(bool(name.strip()) for name in names)
                    # A row of data may hold such a name too, between a list's separators.
                    fits = hits and _width_of_next(reader) in (None, len(names))
                    rank = (hits, min(filled, 2), fits and len(lines) - start, hits and len(names))
                    if rank > best:
                        best, found = rank, cls(path, separator, names, end)
        if found is None:
            raise InputError(f"{path} is empty; it needs a header and a row for each record")
        return found

    def frames(self, stream: IO[str], names: list[str]) -> Iterator[pl.DataFrame]:
        """Every row but blank ones and repeats of the header."""
        line = sum(1 for _ in islice(stream, self.skipped))
        schema = dict.fromkeys(names, pl.String)
        while block := stream.read(BLOCK_CHARACTERS) + stream.readline():
            frame, lines = self._regular(block, schema), block.count("\n")
            if frame is None:
                rows, lines = self._irregular(block, stream, line)
                frame = pl.DataFrame(rows, schema, orient="row")
            line += lines
            yield self._records(frame)

    def _regular(self, block: str, schema: dict[str, type[pl.String]]) -> pl.DataFrame | None:
        """The block, if it is plain enough for polars, which is many times faster than `csv`."""
        data = block.strip("\n").encode()
        quotes = data.count(b'"')
        if quotes % 2 or (quotes and f'{self.separator} "' in block):
            return None
        try:
            frame = pl.read_csv(data, has_header=False, separator=self.separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        if frame[:, -1].has_nulls():
            # polars pads a short row in silence, and its cells may have slipped a column.
            within = pl.all().str.count_matches(self.separator, literal=True).sum()
            between = block.count(self.separator) - (quotes and sum(frame.select(within).row(0)))
            if between != frame.height * (frame.width - 1):
                return None
        return frame

    def _irregular(self, block: str, stream: IO[str], before: int) -> tuple[list[_Row], int]:
        """The block's rows and how many lines they took: a quoted cell may run on into `stream`."""
        lines = io.StringIO(block).readlines()
        reader = csv.reader(
            chain(lines, stream), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        width = len(self.header)
        named = max(place for place, name in enumerate(self.header, 1) if name.strip())
        rows = []
        while reader.line_num < len(lines):
            where = f"{self.path}, line {before + reader.line_num + 1}"
            try:
                row = next(reader)
            except csv.Error:
                raise InputError(
                    f"{where}: a quoted cell does not end where it should; "
                    'close the quote, and write a quote inside a cell as ""'
                ) from None
            if not "".join(row).strip():
                continue
            if len(row) < named or "".join(row[width:]).strip():
                raise InputError(
                    f"{where}: the header has {width} cells and this line {len(row)}; "
                    f"mend or remove the line, and quote any cell that holds {self.separator!r}"
                )
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        return rows, reader.line_num

    def _records(self, frame: pl.DataFrame) -> pl.DataFrame:
        first = frame[:, 0].fill_null("").str.strip_chars("\ufeff ")
        if not first.is_in(["", self.header[0].strip()]).any():
            return frame
        cells = [pl.nth(i).fill_null("").str.strip_chars("\ufeff ") for i in range(frame.width)]
        blank = pl.all_horizontal(cell == "" for cell in cells)
        header = pl.all_horizontal(
            cell == name.strip() for cell, name in zip(cells, self.header, strict=True)
        )
        return frame.filter(~blank & ~header)
