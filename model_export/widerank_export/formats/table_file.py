"""A file with a row for each user or item."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from widerank.errors import InputError, quoted
from widerank.features.spec import Side, fold
from widerank_export.formats.cells import Cells
from widerank_export.formats.files import Source


@dataclass(frozen=True)
class TableFile:
    """A file given as --users or --items."""

    path: Path
    ids: Cells
    columns: dict[str, Cells]
    """The other columns, by folded name."""

    @classmethod
    def read(cls, path: Path, side: Side, id_name: str) -> Self:
        source = Source(path, [id_name, "id"])
        if id_name not in source and "id" in source:
            id_name = "id"
        source.require(id_name, f"the {side} table needs the same id column as the log")
        batches = list(source.batches())
        columns = {key: Cells.join([batch[key] for batch in batches]) for key in source.columns}
        ids = columns.pop(fold(id_name))
        names = ids.texts.str.strip_chars()
        if (empty := (names == "").to_numpy()).any():
            raise ids.error(empty, "the id is empty; fill it in or remove the row")
        each = names.gather(ids.index)
        if (repeats := ~each.is_first_distinct()).any():
            twice = each.filter(repeats)[0]
            first, second = (each == twice).arg_true().head(2) + 1
            raise InputError(
                f"{path}, column {quoted(ids.origin.column)}: rows {first} and {second} have the "
                f"same id {quoted(twice)}; keep one row for each id"
            )
        return cls(path, ids, columns)
