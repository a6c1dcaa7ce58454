"""One file of a log or table, opened with the reader for its format."""

import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import fastexcel
import polars as pl
import pyarrow as pa

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.formats.blocks import FileReader
from widerank_export.formats.delimited import Delimited
from widerank_export.formats.excel import Sheet
from widerank_export.formats.json_lines import JsonLines
from widerank_export.formats.listing import partitions_of
from widerank_export.formats.parquet import Parquet
from widerank_export.formats.reading import Format, InputFile, Reading

_DAMAGED = (
    EOFError,
    OSError,
    NotImplementedError,
    fastexcel.FastExcelError,
    lzma.LZMAError,
    pa.ArrowException,
    pl.exceptions.PanicException,
    pl.exceptions.PolarsError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Shard:
    path: Path
    reader: FileReader
    partitions: dict[str, str | None]
    """The columns in its folders' names that the file does not have itself."""

    @classmethod
    def open(
        cls,
        path: Path,
        expected: Collection[str],
        reading: Reading,
        root: Path | None = None,
        previous: Self | None = None,
    ) -> Self:
        """Only the folders under `root` are partitions. `previous` may have the same header."""
        with explaining_errors(path):
            file = InputFile.of(path, reading)
            reader: FileReader
            if file.format is Format.PARQUET:
                reader = Parquet(file)
            elif file.format is Format.JSON_LINES:
                reader = JsonLines(file)
            else:
                kind = Sheet if file.format is Format.EXCEL else Delimited
                names = {fold(name) for name in expected}
                reader = kind(file, names, reading, previous.reader if previous else None)
        partitions = partitions_of(path.relative_to(root) if root else path)
        taken = set(map(fold, reader.header)) if partitions else set()
        return cls(
            path, reader, {key: v for key, v in partitions.items() if fold(key) not in taken}
        )

    @property
    def layout(self) -> object:
        return type(self.reader), self.reader.layout, list(self.partitions)


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Whatever a library raises about a file becomes an `InputError` that names the file."""
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20].decode(errors="replace")
        wanted = "UTF-8 text" if error.encoding == "utf-8" else "in the encoding given"
        raise InputError(
            f"{path} is not {wanted}, as at {quoted(near)}; pass its --encoding, such as cp1252 or "
            "utf-16, or if it is gzipped, a --format such as csv.gz"
        ) from None
    except UnicodeError as error:
        raise InputError(f"cannot decode {path} ({error}); pass another --encoding") from None
    except _DAMAGED as error:
        if isinstance(error, PermissionError | FileNotFoundError):
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"cannot read {path} ({cause}); check that it is whole and rightly named"
        ) from None
