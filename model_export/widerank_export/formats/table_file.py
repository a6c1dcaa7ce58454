"""A file, or a folder of them, with a row for each user or item."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import Side, fold
from widerank.features.values import id_token
from widerank_export.formats.cells import Cells, Mask, Origin
from widerank_export.formats.files import Source
from widerank_export.formats.listing import files_of
from widerank_export.formats.reading import Format, Reading
from widerank_export.formats.sources import open_table
from widerank_export.messages import counted

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableInput:
    path: Path
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def beside_log(cls, path: Path, log: Reading, columns: tuple[str, ...]) -> Self:
        """A table is read with the log's options, but keeps the format that its name gives."""
        named = all(Format.named(file.name) for file in files_of(path))
        options = {"separator": log.separator, "encoding": log.encoding}
        return cls(path, Reading(columns=columns, format=None if named else log.format, **options))


@dataclass(frozen=True)
class TableFile:
    """What was given as --users or --items."""

    path: Path
    ids: Cells
    columns: dict[str, Cells]
    """The other columns, by folded name."""

    @classmethod
    def read(cls, table: TableInput, side: Side, id_name: str) -> Self:
        """A row that is repeated whole counts once. Any other repeated id is an error."""
        sources = open_table(table.path, [id_name, "id"], table.reading)
        if id_name not in sources[0] and "id" in sources[0]:
            id_name = "id"
        for source in sources:
            source.require(id_name, f"the {side} table needs the same id column as the log")
        columns = _read_columns(table.path, sources)
        ids = columns.pop(fold(id_name))
        names = pl.Series([id_token(text) or "" for text in ids.texts.to_list()], dtype=pl.String)
        if (empty := (names == "").to_numpy()).any():
            raise ids.error(empty, "the id is empty; fill it in or remove the row")
        row_ids = names.gather(ids.index)
        if row_ids.n_unique() < len(row_ids):
            kept = _first_rows(row_ids, ids.origin, list(columns.values()))
            ids, columns = ids.take(kept), {key: cells.take(kept) for key, cells in columns.items()}
        return cls(table.path, ids, columns)


def _read_columns(path: Path, sources: Sequence[Source]) -> dict[str, Cells]:
    """Rows are numbered over all files. A column that a file lacks is empty there."""
    parts: dict[str, list[Cells]] = {key: [] for source in sources for key in source.columns}
    origins: dict[str, Origin] = {}
    shards: list[tuple[int, Path]] = []
    count = 0
    for source in sources:
        before = count
        for batch in source.batches():
            rows = range(count + 1, count + 1 + batch.length)
            for key, column in parts.items():
                if key in batch.columns:
                    column.append(replace(batch[key], rows=rows))
                    origin = column[-1].origin
                    origins.setdefault(key, replace(origin, path=path, shards=shards))
                else:
                    blank = np.zeros(batch.length, np.uint8)
                    column.append(Cells(pl.Series([""]), blank, Origin(path, key), rows))
            count += batch.length
        shards += [(before + start, file) for start, file in origin.shards]
    return {key: replace(Cells.join(column), origin=origins[key]) for key, column in parts.items()}


def _first_rows(ids: pl.Series, origin: Origin, columns: Sequence[Cells]) -> Mask:
    """Which rows are not copies of an earlier one."""
    frame = pl.DataFrame({"id": ids} | {str(n): cells.index for n, cells in enumerate(columns)})
    original = frame.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if (conflicts := original & ~ids.is_first_distinct()).any():
        second = conflicts.arg_true()[0]
        first = (ids == ids[second]).arg_true()[0]
        (file, row), (other_file, other_row) = origin.locate(first + 1), origin.locate(second + 1)
        elsewhere = f" of {other_file}" * (other_file != file)
        raise InputError(
            f"{file}, column {quoted(origin.column)}: rows {row} and {other_row}{elsewhere} have "
            f"the same id {quoted(ids[second])} but other values; keep one row for each id"
        )
    copies = (~original).arg_true()
    count = counted(len(copies), "repeated row")
    _log.warning(
        "%s: skipped %s. The first has the id %s.", origin.path, count, quoted(ids[copies[0]])
    )
    return original.to_numpy()
