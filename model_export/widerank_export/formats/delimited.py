"""CSV and its relatives, as people save them, read a block at a time with every cell as text."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import IO

import polars as pl

from widerank_export.formats import formulas
from widerank_export.formats.blocks import Block, FileReader, Skipped
from widerank_export.formats.header import HEADER_LINES, Dialect, find_dialect
from widerank_export.formats.reading import InputFile, Reading

BLOCK_CHARACTERS = 24 << 20

_Row = list[str | None]

csv.field_size_limit(BLOCK_CHARACTERS)


class Delimited:
    def __init__(
        self,
        file: InputFile,
        expected: Collection[str],
        reading: Reading,
        previous: FileReader | None,
    ) -> None:
        """`previous` is the file before this one, whose header need not be searched for again."""
        self._file = file
        with self._open() as stream:
            lines = list(islice(stream, HEADER_LINES))
        self._first_line: list[str] = lines[:1]
        self.dialect: Dialect
        if isinstance(previous, Delimited) and previous._has_header(self._first_line):
            self.dialect = previous.dialect
        else:
            self.dialect = find_dialect(file.path, lines, expected, reading)
        self.header = formulas.unescape_names(
            [name.lstrip("\ufeff") for name in self.dialect.names]
        )
        self.layout = (file.format, self.dialect.separator, self.dialect.names)
        blank = f'{self.dialect.separator}" \t\n'
        self.has_rows = len(lines) == HEADER_LINES or any(
            line.strip(blank) for line in lines[self.dialect.lines_before :]
        )
        self._schema = {str(place): pl.String for place in range(len(self.header))}

    def chunks(self, most_rows: int, skipped: Skipped) -> Iterator[tuple[pl.DataFrame, int]]:
        with self._open() as stream:
            line = sum(1 for _ in islice(stream, self.dialect.lines_before))
            while block := self.dialect.prepare(stream.read(BLOCK_CHARACTERS) + stream.readline()):
                frame, lines = self._regular(block), block.count("\n")
                if frame is None:
                    rows, lines = self._irregular(block, stream, line, skipped)
                    frame = pl.DataFrame(rows, self._schema, orient="row")
                line += lines
                yield self._records(frame), len(block)

    def join(self, chunks: Sequence[pl.DataFrame]) -> Block:
        frame, dialect = pl.concat(chunks, rechunk=len(chunks) > 1), self.dialect
        if dialect.delimiter != dialect.separator:  # It can only be left inside quoted cells.
            frame = frame.select(
                pl.all().str.replace_many([dialect.delimiter], [dialect.separator])
            )
        frame = formulas.unescape(frame)
        return Block(frame, frame)

    def _open(self) -> IO[str]:
        return self._file.open_text()

    def _has_header(self, first_line: list[str]) -> bool:
        # An unnamed first column may have been inferred from the rows, and those differ.
        plain = self.dialect.lines_before == 1 and self.dialect.names[0] != ""
        return plain and self.has_rows and first_line == self._first_line

    def _regular(self, block: str) -> pl.DataFrame | None:
        """The block, if it is plain enough for polars, which is many times faster than `csv`."""
        data, delimiter = block.strip("\n").encode(), self.dialect.delimiter
        quotes = data.count(b'"')
        if quotes % 2 or (quotes and f'{delimiter} "' in block):
            return None
        try:
            frame = pl.read_csv(data, has_header=False, separator=delimiter, schema=self._schema)
        except pl.exceptions.PolarsError:
            return None
        if frame[:, -1].has_nulls():
            # polars pads a short row in silence, and its cells may have slipped a column.
            within = pl.all().str.count_matches(delimiter, literal=True).sum()
            between = block.count(delimiter) - (quotes and sum(frame.select(within).row(0)))
            if between != frame.height * (frame.width - 1):
                return None
        return frame

    def _irregular(
        self, block: str, stream: IO[str], before: int, skipped: Skipped
    ) -> tuple[list[_Row], int]:
        """The block's rows and how many lines they took: a quoted cell may run on into `stream`."""
        lines, dialect = io.StringIO(block).readlines(), self.dialect
        reader = csv.reader(
            chain(lines, map(dialect.prepare, stream)),
            delimiter=dialect.delimiter,
            skipinitialspace=True,
            strict=True,
        )
        width = len(self.header)
        named = max(place for place, name in enumerate(self.header, 1) if name.strip())
        rows = []
        while (start := reader.line_num) < len(lines):
            try:
                row = next(reader)
            except csv.Error:
                problem = "a quoted cell does not end where it should"
                remedy = 'close the quote, and write a quote inside a cell as ""'
            else:
                if not "".join(row).strip():
                    continue
                if len(row) >= named and not "".join(row[width:]).strip():
                    rows.append(
                        [cell or None for cell in row[:width]] + [None] * (width - len(row))
                    )
                    continue
                problem = f"the header has {width} cells and this line {len(row)}"
                remedy = f"mend or remove it, and quote any cell that holds {dialect.separator!r}"
            where = f"{self._file.path}, line {before + start + 1}"
            skipped.add(f"{where}: {problem}", remedy, reader.line_num - start)
        return rows, reader.line_num

    def _records(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Every row but blank ones and repeats of the header."""
        names = [name.strip("\ufeff ") for name in self.dialect.names]
        first = frame[:, 0].fill_null("").str.strip_chars("\ufeff ")
        if not first.is_in(["", names[0]]).any():
            return frame
        cells = [pl.nth(i).fill_null("").str.strip_chars("\ufeff ") for i in range(frame.width)]
        blank = pl.all_horizontal(cell == "" for cell in cells)
        header = pl.all_horizontal(cell == name for cell, name in zip(cells, names, strict=True))
        return frame.filter(~blank & ~header)
