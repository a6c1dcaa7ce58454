"""Files of rows in any supported format, read as batches of text."""

import gzip
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Self

import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.formats import json_lines, parquet
from widerank_export.formats.cells import Cells, Origin, RawBatch
from widerank_export.formats.delimited import Dialect
from widerank_export.formats.numbers import Mark, decimal_mark

BATCH_ROWS = 1 << 17


class Format(Enum):
    CSV = (".csv", ".txt")
    TSV = (".tsv", ".tab")
    PARQUET = (".parquet", ".pq")
    JSON_LINES = (".jsonl", ".ndjson", ".json")

    @classmethod
    def of(cls, path: Path) -> Self:
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        for member in cls:
            if suffix in member.value:
                return member
        raise InputError(
            f"cannot tell the format of {path} from its name; "
            "use .csv, .tsv, .parquet or .jsonl, with .gz after it if gzipped"
        )


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@dataclass(frozen=True)
class Block:
    """Some of a file's rows: as text, and in the types that the file gave them."""

    text: pl.DataFrame
    original: pl.DataFrame | json_lines.Objects


class Source:
    """A file whose columns are known. Its rows can be read any number of times."""

    def __init__(self, path: Path, expected: Collection[str] = ()) -> None:
        """`expected` names some columns that the header may have, to tell it from a title."""
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}; name a CSV, TSV, Parquet or JSON Lines file")
        self.path = path
        self.format = Format.of(path)
        self._dialect: Dialect | None = None
        with self._reading():
            header = self._header({fold(name) for name in expected})
        self.names = [name if fold(name) else f"unnamed_{n}" for n, name in enumerate(header, 1)]
        """The columns, as the file spells them."""
        self.columns: dict[str, str] = {}
        """The same without stray spaces, by folded name."""
        self.declared: dict[str, str] = {}
        """The types in a RecBole header, by folded name. See `Origin.declared`."""
        for name in self.names:
            if fold(name) in self.columns:
                raise InputError(f"{path} has two columns named {quoted(name)}; rename one")
            self.columns[fold(name)] = name.strip()

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.columns

    def require(self, name: str, remedy: str) -> str:
        """The file's spelling of a column that it must have."""
        if name not in self:
            raise missing_column(str(self.path), list(self.columns.values()), name, remedy)
        return self.columns[fold(name)]

    def schema(self) -> pl.Schema | None:
        """The columns' types, if the file declares them."""
        return self._scan().collect_schema() if self.format is Format.PARQUET else None

    def batches(self) -> Iterator[RawBatch]:
        return (batch for batch, _ in self.blocks())

    def blocks(self) -> Iterator[tuple[RawBatch, Block]]:
        row = 1
        mark: Mark = "."
        with self._reading():
            for block in self._blocks():
                for start in range(0, block.text.height, BATCH_ROWS):
                    text = block.text[start : start + BATCH_ROWS]
                    if row == 1 and self._dialect:
                        mark = decimal_mark(text, self._dialect.separator)
                    rows = range(row, row + text.height)
                    columns: dict[str, Callable[[], Cells]] = {
                        key: partial(Cells.of, text[:, place], Origin(self.path, name, mark), rows)
                        for place, (key, name) in enumerate(self.columns.items())
                    }
                    original = block.original[start : start + BATCH_ROWS]
                    yield RawBatch(len(rows), columns), Block(text, original)
                    row = rows.stop
        if row == 1:
            raise InputError(f"{self.path} has a header but no rows; give a file with data in it")

    def _header(self, expected: Collection[str]) -> list[str]:
        if schema := self.schema():
            return schema.names()
        with self._open() as stream:
            if self.format is not Format.JSON_LINES:
                self._dialect = Dialect.find(self.path, stream, expected)
                return self._dialect.header
            objects = chain.from_iterable(json_lines.blocks(self.path, stream))
            if keys := list(dict.fromkeys(chain.from_iterable(objects))):
                return keys
        raise InputError(f"{self.path} is empty; it needs a JSON object on each line")

    def _blocks(self) -> Iterator[Block]:
        if self.format is Format.PARQUET:
            for frame in parquet.blocks(self._scan(), BATCH_ROWS):
                yield Block(parquet.as_text(frame), frame)
            return
        with self._open() as stream:
            if self._dialect:
                for frame in self._dialect.frames(stream, self.names):
                    yield Block(frame, frame)
            else:
                for objects in json_lines.blocks(self.path, stream):
                    yield Block(json_lines.as_text(objects, self.names), objects)

    def _open(self) -> IO[str]:
        if is_gzipped(self.path):
            return gzip.open(self.path, "rt", encoding="utf-8-sig")
        return self.path.open(encoding="utf-8-sig")

    def _scan(self) -> pl.LazyFrame:
        if is_gzipped(self.path):
            return pl.scan_parquet(gzip.decompress(self.path.read_bytes()))
        return pl.scan_parquet(self.path.absolute(), glob=False, hive_partitioning=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace")
            raise InputError(
                f"{self.path} is not UTF-8 text, as at {quoted(near)}; save it as UTF-8"
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"cannot read {self.path} ({cause}); check that it is whole and rightly named"
            ) from None


def missing_column(where: str, names: Sequence[str], name: str, remedy: str) -> InputError:
    by_fold = {fold(other): other for other in names}
    if near := get_close_matches(fold(name), by_fold, 1, 0.75):
        hint = f"did you mean {quoted(by_fold[near[0]])}?"
    else:
        shown = ", ".join(quoted(other, 30) for other in names[:12])
        hint = f"it has {shown}{', …' * (len(names) > 12)}"
    return InputError(f"{where} has no column {quoted(name)} ({hint}); {remedy}")
