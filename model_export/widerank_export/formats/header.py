"""Finding the header and the separator in the first lines of a CSV file."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.formats.reading import Reading

HEADER_LINES = 50

_SEPARATORS = (",", "\t", ";", "|")
_STAND_IN = "\x1f"
_TYPED_NAME = re.compile(r"(.+):(token|token_seq|float|float_seq)")
_NUMBER = re.compile(r"-?[0-9][0-9.]*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str, ...]
    """As the file has them."""
    lines_before: int
    """The lines before the first row: any title, and the header."""

    @property
    def delimiter(self) -> str:
        """The single byte that parsers take for the separator, once `prepare` has put it in."""
        return self.separator if len(self.separator.encode()) == 1 else _STAND_IN

    def prepare(self, text: str) -> str:
        if self.delimiter == self.separator:
            return text
        return text.replace(self.separator, self.delimiter)

    def rows(self, lines: Sequence[str]) -> Iterator[tuple[list[str], int]]:
        """Each row, with the number of lines read up to its end. Stops at a broken quote."""
        prepared = map(self.prepare, lines)
        reader = csv.reader(prepared, delimiter=self.delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for row in reader:
                yield row, reader.line_num


def split_type(name: str) -> tuple[str, str | None]:
    """RecBole's `age:token` as its name and type."""
    typed = _TYPED_NAME.fullmatch(name.strip())
    return (typed[1], typed[2]) if typed else (name, None)


def find_dialect(
    path: Path, lines: Sequence[str], expected: Collection[str], reading: Reading
) -> Dialect:
    """The header is the early line that holds most of the `expected` folded names."""
    if any("\0" in line for line in lines):
        raise InputError(
            f"{path} holds NUL bytes, so it is not UTF-8 text; "
            "pass its --encoding, such as utf-16-le, or its --format"
        )
    given = _given_separator(reading)
    if reading.columns:
        return _with_columns(path, lines, reading.columns, given or _SEPARATORS)
    best, found = (0, 0, 0, 0, 0), Dialect(",", (), 0)
    for start in range(len(lines)):
        for separator in (*given, *_SEPARATORS):
            rows = Dialect(separator, (), 0).rows(lines[start:])
            names, length = next(rows, ([], 0))
            if filled := sum(bool(name.strip()) for name in names):
                hits = _hits(names, expected)
                # A row of data may hold such a name too, between a list's separators.
                fits = hits and next((len(row) for row, _ in rows if row), 0) in (0, len(names))
                early, width = fits and len(lines) - start, hits and len(names)
                rank = (hits, separator in given, min(filled, 2), early, width)
                if rank > best:
                    best, found = rank, Dialect(separator, tuple(names), start + length)
    if found.names and expected and not best[0]:
        _explain_no_header(path, lines, found, expected)
    return replace(found, names=("", *found.names)) if _has_row_names(found, lines) else found


def _given_separator(reading: Reading) -> tuple[str, ...]:
    """With `\\t` and `\\x01` as their characters, since those are hard to type in a shell."""
    if not (separator := reading.separator):
        return ()
    if re.fullmatch(r"\\t|\\x[0-7][0-9a-fA-F]", separator):
        separator = separator.encode().decode("unicode_escape")
    if set(separator) & set('"\r\n\0'):
        raise InputError(f"{quoted(separator)} cannot be the separator; give another --separator")
    return (separator,)


def _hits(names: Sequence[str], expected: Collection[str]) -> int:
    spellings = {*names, *(split_type(name)[0] for name in names if ":" in name)}
    return len({fold(name.removeprefix("'")) for name in spellings}.intersection(expected))


def _with_columns(
    path: Path, lines: Sequence[str], columns: tuple[str, ...], separators: Sequence[str]
) -> Dialect:
    widest = 0
    for separator in separators:
        dialect = Dialect(separator, columns, 0)
        rows = [(row, end) for row, end in dialect.rows(lines) if "".join(row).strip()]
        if not rows:
            return dialect
        first, end = rows[0]
        if sorted(map(fold, first)) == sorted(map(fold, columns)):
            return Dialect(separator, tuple(first), end)
        widths = sorted(len(row) for row, _ in rows)
        if (usual := widths[len(widths) // 2]) == len(columns):
            return dialect
        widest = max(widest, usual)
    raise InputError(
        f"{path} has {widest} cells in a row, but {len(columns)} columns are named; "
        "name every column, or pass the right --separator"
    )


def _explain_no_header(
    path: Path, lines: Sequence[str], found: Dialect, expected: Collection[str]
) -> None:
    """Raises if there is a likelier cause than a misspelt name for finding none of the names."""
    first = next(line.strip() for line in lines if line.strip())
    words = set(re.findall(r"\w+", first.casefold()))
    if words.intersection(expected) and not set(first).intersection(_SEPARATORS):
        raise InputError(
            f"{path}: cannot tell what is between the names in {quoted(first)}; "
            "pass it as --separator"
        )
    numbers = sum(bool(_NUMBER.match(name.strip())) for name in found.names)
    if 3 * numbers >= len(found.names):
        raise InputError(
            f"{path} seems to have no header, as it starts with {quoted(first)}; "
            "name its columns with --columns (for a table, --user-columns or --item-columns)"
        )


def _has_row_names(dialect: Dialect, lines: Sequence[str]) -> bool:
    """R's `write.table` starts each row with its number, and gives that column no name."""
    rows = [row for row, _ in dialect.rows(lines[dialect.lines_before :]) if row]
    return (
        len({row[0] for row in rows}) == len(rows) > 1
        and all(len(row) == len(dialect.names) + 1 for row in rows)
        and all(re.fullmatch("[1-9][0-9]{0,8}", row[0]) for row in rows)
        and any(row[-1].strip() for row in rows)
    )
