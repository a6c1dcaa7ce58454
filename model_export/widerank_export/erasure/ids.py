"""The ids that `widerank forget` is given."""

import csv
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from widerank.errors import InputError
from widerank.features.forgotten import Keys
from widerank.features.spec import fold
from widerank.features.values import id_token
from widerank.signals.subjects import id_keys

_HEADERS = ("id", "user", "user_id", "userid")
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
    ids = []
    for number, row in enumerate(rows, 1):
        if len(row) > 1 or any(mark in text for text in row for mark in "\t;\0"):
            raise InputError(f"{file}, line {number}: it has several columns; keep only the ids")
        if row and _ROUNDED.fullmatch(row[0].strip()):
            raise InputError(f"{file}, line {number}: the id was rounded; export the ids as text")
        if row and id_token(row[0]) and not (number == 1 and fold(row[0]) in _HEADERS):
            ids.append(row[0])
    if not ids:
        raise InputError(f"{file} has no ids; write one on each line")
    return ids
