"""What a file's name says about it, and what a user may have to say because the name does not."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import IO, Any, Self

import msgspec
import pyarrow as pa

from widerank.errors import InputError, quoted
from widerank_export.formats.downloads import on_disk


class Reading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    columns: tuple[str, ...] = ()
    """The names of the columns, for a file with no header."""
    format: str | None = None
    """The ending that the file's name should have had, such as `csv` or `jsonl.gz`."""
    separator: str | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, columns: str | None = None, **options: str | None) -> "Reading":
        """From the command line's options."""
        return Reading(columns=split_names(columns or ""), **options)


def split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


class Format(Enum):
    CSV = (".csv", ".txt", ".dat", ".data")
    TSV = (".tsv", ".tab", ".inter", ".user", ".item")
    PARQUET = (".parquet", ".pq")
    JSON_LINES = (".jsonl", ".ndjson", ".json")
    EXCEL = (".xlsx",)

    @classmethod
    def named(cls, name: str) -> Self | None:
        name = name.lower().removesuffix(compression_of(name))
        return next((member for member in cls if name.endswith(member.value)), None)


def _only_member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise InputError(f"{path} holds {len(names)} files; unzip it, and name those")
    return names[0]


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(on_disk(path)) as archive:
        return archive.open(_only_member(archive, path))


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path.open("rb"), compression="zstd"),
    ".zip": _open_zip,
    "": lambda path: path.open("rb"),
}


def compression_of(name: str) -> str:
    """The ending that names a compression, or ""."""
    return next(suffix for suffix in _OPENERS if name.lower().endswith(suffix))


@dataclass(frozen=True)
class InputFile:
    path: Path
    format: Format
    compression: str
    encoding: str

    @classmethod
    def of(cls, path: Path, reading: Reading) -> Self:
        name, compression = path.name, compression_of(path.name)
        if reading.format:
            name = f".{reading.format}"
            compression = compression_of(name) or compression
        elif compression == ".zip":
            with zipfile.ZipFile(on_disk(path)) as archive:
                name = name if Format.named(name) else _only_member(archive, path)
        if kind := Format.named(name):
            return cls(path, kind, compression, reading.encoding or "utf-8")
        problem = f"cannot tell the format of {path} from its name"
        if reading.format:
            problem = f"{quoted(reading.format)} is not a format"
        raise InputError(
            f"{problem}; pass --format with csv, tsv, parquet, jsonl, json or xlsx, "
            "or with the likes of csv.gz if it is compressed"
        )

    def open(self) -> IO[bytes]:
        # A zip file's errors name it, and so need its URL.
        path = self.path if self.compression == ".zip" else on_disk(self.path)
        stream: IO[bytes] = _OPENERS[self.compression](path)
        return stream

    def open_text(self) -> IO[str]:
        is_utf8 = self.encoding.lower() in ("utf-8", "utf8")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"{quoted(self.encoding)} is not an encoding; give one such as cp1252 or utf-16"
            ) from None
        return io.TextIOWrapper(self.open(), "utf-8-sig" if is_utf8 else self.encoding)
