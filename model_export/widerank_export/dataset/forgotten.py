"""Leaves forgotten users out of a log and a users' file, however old those are."""

from dataclasses import replace

from widerank.errors import InputError
from widerank.features.forgotten import Forgotten
from widerank.features.spec import Side
from widerank_export.formats.cells import Cells, Mask
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.log import Log


def log_without(log: Log, forgotten: Forgotten) -> Log:
    """`log` must not be used again."""
    if not forgotten or (name := log.roles.ids.get(Side.USER)) is None:
        return log
    parts = []
    for part in log.parts:
        if (kept := _kept(part.batch[name], forgotten)).any():
            parts.append(part if kept.all() else part.keep(kept))
    if all(part.held.all() for part in parts):
        raise InputError(f"{log.sources[0].path} has only rows of forgotten users; give another")
    return replace(log, parts=parts)


def file_without(file: TableFile, forgotten: Forgotten) -> TableFile:
    if not forgotten or (kept := _kept(file.ids, forgotten)).all():
        return file
    columns = {key: cells.take(kept) for key, cells in file.columns.items()}
    return TableFile(file.path, file.ids.take(kept), columns)


def _kept(ids: Cells, forgotten: Forgotten) -> Mask:
    return ~forgotten.among_ids(ids.texts.to_list())[ids.index]
