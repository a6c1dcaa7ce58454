"""The item table's columns that the model does not use, kept for formulas, rules and `return`."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from widerank.features.arrays import Texts
from widerank.features.spec import FIRST_KNOWN, Feature, Kind, Side, fold
from widerank.features.values import EXACT_FLOATS, Value, id_token
from widerank.features.vocabulary import Vocabulary
from widerank.repository.version import Version
from widerank_export.dataset.encoding import table_records, table_rows
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.dataset.kinds.columns import as_written
from widerank_export.formats.cells import Cells
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.kinds import guess_kind


class Extras(NamedTuple):
    names: tuple[str, ...] = ()
    records: Texts | None = None
    """As `Table.extras`."""


def gather_extras(
    ids: Vocabulary, file: TableFile | None, earlier: Version | None, used: Collection[str]
) -> Extras:
    """The file's columns, other than those `used`. With no file, the earlier version's."""
    taken = {"id", *map(fold, used)}
    if file:
        cells = [column for key, column in file.columns.items() if key not in taken]
        return _of_file(ids, file.ids, cells) if cells else Extras()
    table = earlier.tables.get(Side.ITEM) if earlier else None
    if earlier is None or table is None or table.extras is None:
        return Extras()
    names = tuple(name for name in earlier.encoder.spec.extras if fold(name) not in taken)
    stored, rows = table.extras, table.ids.codes(list(ids.tokens), id_token).tolist()
    records = (stored[row - FIRST_KNOWN] if row >= FIRST_KNOWN else "{}" for row in rows)
    return Extras(names, Texts.of(records)) if names else Extras()


def _of_file(ids: Vocabulary, file_ids: Cells, columns: list[Cells]) -> Extras:
    names = tuple(cells.origin.column for cells in columns)
    rows, values = table_rows(file_ids, ids), np.full((len(columns), ids.size), None, object)
    for column, cells in zip(values, columns, strict=True):
        distinct = _distinct_values(cells)
        column[rows] = np.fromiter(distinct, object, len(distinct))[cells.index]
    return Extras(names, table_records(dict(zip(names, values, strict=True)), ids))


def _distinct_values(cells: Cells) -> list[Value]:
    """Numbers and lists are read as a feature's would be. Anything else stays as it is written."""
    rows = len(cells.index)
    guess = guess_kind(cells, None, owners=int(cells.filled().sum()), per="item", total=rows)
    is_list = guess.kind is Kind.MULTI and not guess.objection
    if is_list or (guess.kind is Kind.NUMBER and _loses_nothing_as_numbers(cells)):
        feature = Feature(cells.origin.column, guess.kind, Side.ITEM, separator=guess.separator)
        return list(COLUMNS[feature.kind].values(cells, feature))
    return as_written(cells)


def _loses_nothing_as_numbers(cells: Cells) -> bool:
    numbers, problems = cells.try_numbers()
    zero_padded = cells.texts.str.contains(r"^\s*0\d").any()
    return not (problems or zero_padded or (np.abs(numbers) >= EXACT_FLOATS).any())
