"""A JSON Lines file, read a block at a time, with every value as a CSV file would hold it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
import polars as pl

from widerank.errors import InputError

Objects = list[dict[str, Any]]

_BLOCK_CHARACTERS = 8 << 20


def blocks(path: Path, stream: IO[str]) -> Iterator[Objects]:
    decode, number = msgspec.json.Decoder(dict[str, Any]).decode, 0
    while lines := stream.readlines(_BLOCK_CHARACTERS):
        objects = []
        for line in lines:
            number += 1
            try:
                if not line.isspace():
                    objects.append(decode(line))
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}: {error}; "
                    "put one JSON object on each line, with null for a missing value"
                ) from None
        yield objects


def as_text(objects: Objects, names: Sequence[str]) -> pl.DataFrame:
    texts = {name: [_as_text(own.get(name)) for own in objects] for name in names}
    return pl.DataFrame(texts, dict.fromkeys(texts, pl.String))


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
