"""The ids that `widerank forget` is given."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from widerank.errors import InputError
from widerank.features.forgotten import Keys
from widerank.features.spec import fold
from widerank.features.values import id_token
from widerank.signals.subjects import id_keys

_ID_COLUMNS = ("user_id", "userid")
_HEADERS = (*_ID_COLUMNS, "id", "user")
"""Among several columns, `id` may number the rows, so it is a header only when it is alone."""
_ROUNDED = re.compile(r"-?\d\.\d+[eE]\+?\d\d")


def read_ids(given: Sequence[str], file: Path | None) -> Keys:
    """The distinct ids' keys. No message quotes an id, since messages end up in logs."""
    if not all(map(id_token, given)):
        raise InputError("an id is empty; give each user's id")
    ids = [*given, *(_listed_in(file) if file else ())]
    return id_keys(list(set(map(id_token, ids))))


def _listed_in(file: Path) -> list[str]:
    content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    try:
        rows = list(csv.reader(content.decode("utf-8-sig").splitlines(), strict=True))
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{file} is not UTF-8 text with an id on each line; save it so") from None
    if any(cell.startswith("```") for row in rows for cell in row):
        raise InputError(f"{file} has a Markdown code fence; keep only the ids")
    lines = {number: row for number, row in enumerate(rows, 1) if "".join(row).strip()}
    ids = []
    for number, cell in _id_cells(lines, file):
        if _ROUNDED.fullmatch(cell.strip()):
            raise InputError(f"{file}, line {number}: the id was rounded; export the ids as text")
        if id_token(cell):
            ids.append(cell)
    if not ids:
        raise InputError(f"{file} has no ids; write one on each line")
    return ids


def _id_cells(lines: dict[int, list[str]], file: Path) -> Iterator[tuple[int, str]]:
    """By line number, the cells of the column `user_id`, or else those of the only column."""
    first = next(iter(lines.values()), [""])
    named = [place for place, name in enumerate(first) if fold(name) in _ID_COLUMNS]
    has_header = bool(named) or fold(first[0]) in _HEADERS
    column, width = (named[0], len(first)) if named else (0, 1)
    for number, row in lines.items():
        where = f"{file}, line {number}"
        if len(row) < width:
            raise InputError(f"{where}: it has fewer cells than the header; mend or remove it")
        if "".join(row[width:]).strip() or any(mark in row[column] for mark in "\t;\0"):
            raise InputError(f"{where}: it has several columns; keep only the ids")
        if not has_header and fold(row[0]) in _HEADERS:
            raise InputError(f"{where} looks like a header; remove it, and any title above it")
        if not (has_header and row == first):
            yield number, row[column]
