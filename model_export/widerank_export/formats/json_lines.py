"""JSON Lines, or one JSON array of objects, with every value as a CSV file would hold it."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from widerank.errors import InputError
from widerank_export.formats.blocks import Block, Objects, Skipped
from widerank_export.formats.reading import InputFile

_BLOCK_CHARACTERS = 8 << 20
_REMEDY = "put one JSON object on each line, with null for a missing value"


class JsonLines:
    def __init__(self, file: InputFile) -> None:
        """Reads the whole file, as a key may first appear on its last line."""
        self._file, skipped = file, Skipped()
        objects = chain.from_iterable(chunk for chunk, _ in self.chunks(1 << 16, skipped))
        self.header = list(dict.fromkeys(chain.from_iterable(objects)))
        self.layout = frozenset(self.header)
        self.has_rows = bool(self.header)
        if not self.has_rows:
            skipped.check(rows=0)

    def chunks(self, most_rows: int, skipped: Skipped) -> Iterator[tuple[Objects, int]]:
        with self._file.open_text() as stream:
            number = 0
            while lines := stream.readlines(_BLOCK_CHARACTERS):
                if not number and next(filter(None, map(str.lstrip, lines)), "").startswith("["):
                    objects = self._array("".join(lines) + stream.read())
                    for start in range(0, len(objects), most_rows):
                        yield objects[start : start + most_rows], _BLOCK_CHARACTERS
                    return
                objects = []
                for line in lines:
                    number += 1
                    try:
                        if not line.isspace():
                            objects.append(_decode(line, dict))
                    except (msgspec.DecodeError, ValueError, RecursionError) as error:
                        skipped.add(f"{self._file.path}, line {number}: {error}", _REMEDY)
                yield objects, sum(map(len, lines))

    def join(self, chunks: Sequence[Objects]) -> Block:
        objects = list(chain.from_iterable(chunks))
        texts = {
            str(place): [_as_text(record.get(name)) for record in objects]
            for place, name in enumerate(self.header)
        }
        return Block(pl.DataFrame(texts, dict.fromkeys(texts, pl.String)), objects)

    def _array(self, text: str) -> Objects:
        try:
            objects: Objects = _decode(text, Objects)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{self._file.path}: {error}; give one array of objects, or {_REMEDY}"
            ) from None
        return objects


def _decode(text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        if "NaN" not in text and "Infinity" not in text:
            raise
        # Python's `json` writes NaN and Infinity, which msgspec refuses. They are missing values.
        return msgspec.convert(json.loads(text, parse_constant=lambda _: None), kind)


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
