"""A server's log files, read in blocks while it may still be writing them."""

import gzip
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

import msgspec

from widerank.errors import InputError
from widerank.journal.files import MODEL_FILE
from widerank.journal.records import FORMAT, Answer, Reaction, Stream

BLOCK_BYTES = 32 << 20

_R = TypeVar("_R", Answer, Reaction)


class _Header(msgspec.Struct):
    format: int


class LogReader(Generic[_R]):
    """One stream of any number of servers. Every pass gives the same lines as the first."""

    def __init__(self, folders: Sequence[Path], stream: Stream, kind: type[_R]) -> None:
        self.files = _find(folders, stream)
        self.damaged = 0
        """Lines that the last pass skipped: torn by a crash, or still being written."""
        self._stream = stream
        self._decode: msgspec.json.Decoder[_R] = msgspec.json.Decoder(kind)
        self._lengths: dict[Path, int] = {}

    def blocks(self) -> Iterator[list[_R]]:
        block: list[_R] = []
        self.damaged = size = read = 0
        for path in self.files:
            for line in self._lines(path):
                if record := self._record(path, line):
                    block.append(record)
                    size += len(line)
                    read += 1
                elif not line.isspace():
                    self.damaged += 1
                if size > BLOCK_BYTES:
                    yield block
                    block, size = [], 0
        if block:
            yield block
        if self.damaged and not read:
            raise InputError(
                f"none of the {self.damaged:,} lines of {self._stream} in {self.files[0].parent} "
                "is as a server writes it; use the original logs"
            )

    def _lines(self, path: Path) -> Iterator[bytes]:
        whole = 0
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb", 1 << 20) as file:
                for line in islice(file, self._lengths.get(path)):
                    last = not line.endswith(b"\n")
                    # A half-written last line is not counted, so that the next pass stops
                    # before it, even if the server has finished it by then.
                    whole += not last or self._record(path, line) is not None
                    yield line
                    if last:
                        break
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {path} ({error}); copy it again") from None
        if self._lengths.setdefault(path, whole) != whole:
            raise InputError(f"{path} became shorter while it was read; run this again")

    def _record(self, path: Path, line: bytes) -> _R | None:
        """None for a damaged line. The record types decode every format up to the current one."""
        found = FORMAT
        try:
            record = self._decode.decode(line)
            if 1 <= (found := record.format) <= FORMAT:
                return record
        except (ValueError, RecursionError):
            with suppress(ValueError, RecursionError):
                found = msgspec.json.decode(line, type=_Header).format
        if found > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this release reads up to {FORMAT}; "
                "upgrade widerank"
            )
        return None


def _find(folders: Sequence[Path], stream: Stream) -> list[Path]:
    """Oldest first. A name is unique, so a second file with it is a copy: the larger is read."""
    paths = []
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder; name the one given to `serve --log-dir`")
        models = set()
        for parent, _, names in os.walk(folder, onerror=_unreadable):
            if MODEL_FILE in names:
                models.add(Path(parent).name)
            paths += [
                Path(parent, name)
                for name in names
                if name.startswith(f"{stream}-") and name.endswith((".jsonl", ".jsonl.gz"))
            ]
        if len(models) > 1:
            raise InputError(
                f"{folder} has the logs of several models ({', '.join(sorted(models))}); "
                f"name one model's folder, such as {folder / min(models)}"
            )
    # A file is compressed only once it is finished.
    paths.sort(key=lambda path: (path.suffix == ".gz", path.stat().st_size))
    by_name = {path.name.removesuffix(".gz"): path for path in paths}
    return [by_name[name] for name in sorted(by_name)]


def _unreadable(error: OSError) -> NoReturn:
    raise InputError(f"cannot list {error.filename} ({error.strerror}); run this as its owner")
