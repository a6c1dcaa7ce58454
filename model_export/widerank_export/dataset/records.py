"""A users' or items' file, as records for the store."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from widerank.errors import InputError, RequestError, quoted
from widerank.features.spec import Feature, Side, fold
from widerank.features.values import id_token
from widerank.store.schema import Records, Schema, encode_record
from widerank_export.dataset.kinds.columns import as_written
from widerank_export.dataset.tables import cell_values
from widerank_export.formats.cells import Cells
from widerank_export.formats.table_file import TableFile, TableInput


def read_table(
    table: TableInput,
    side: Side,
    schema: Schema | None,
    id_name: str | None,
    ignore: Collection[str],
) -> TableFile:
    """The file as training reads it, less the columns to `ignore`."""
    id_column = schema.id_column(side) if schema else f"{side}_id"
    file = TableFile.read(table, side, id_name or id_column)
    ignored = set(map(fold, ignore))
    kept = {key: cells for key, cells in file.columns.items() if key not in ignored}
    return replace(file, columns=kept)


def as_records(file: TableFile, side: Side, schema: Schema | None) -> Records:
    """With no schema, values stay as the file spells them."""
    path, columns = file.path, {}
    for cells in file.columns.values():
        name = cells.origin.column
        try:
            columns[name] = _values(cells, schema.feature(name, side) if schema else None)
        except RequestError as error:
            raise InputError(f"{path}: {error} (--ignore leaves a column out)") from None
    if not columns:
        raise InputError(f"{path} has ids but no features; add a column for each feature")
    tokens = [id_token(text) or "" for text in file.ids.texts]
    ids = map(tokens.__getitem__, file.ids.index.tolist())
    records = {}
    for key, row in zip(ids, zip(*columns.values(), strict=True), strict=True):
        try:
            records[key] = encode_record(dict(zip(columns, row, strict=True)))
        except RequestError as error:
            raise InputError(f"{path}, id {quoted(key)}: {error}") from None
    return records


def _values(cells: Cells, feature: Feature | None) -> list[Any]:
    if feature:
        return list(cell_values(cells, feature))
    distinct = as_written(cells)
    return list(map(distinct.__getitem__, cells.index.tolist()))
