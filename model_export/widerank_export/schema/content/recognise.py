"""Tries each of the kinds on a column."""

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.spec import Feature, Kind, Side
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.content.column import InspectedColumn
from widerank_export.schema.content.date import as_age, as_date
from widerank_export.schema.content.sequence import as_sequence, is_history
from widerank_export.schema.content.text import QUERY_WORDS, is_text
from widerank_export.schema.content.vector import as_vector

BASIC_KINDS = (Kind.CATEGORY, Kind.NUMBER, Kind.MULTI)

_AFTERWARDS = "may have been written after the impression, as a review is"


def content_feature(column: InspectedColumn, items: TableFile | None) -> Feature | str | None:
    """The feature, or why the column is none; or None if it is of a basic kind."""
    kind = column.given.kind if column.given else None
    if kind in BASIC_KINDS or (kind is None and column.texts.is_empty()):
        return None
    if kind is Kind.TEXT:
        return column.feature(kind)
    if kind is Kind.VECTOR:
        return _required(column, as_vector(column, asked=True), "lists of numbers of one length")
    if kind is Kind.DATE:
        found = as_age(column) or as_date(column, asked=True)
        return _required(column, found, "dates, and the log needs a time for every row")
    if kind is Kind.SEQUENCE:
        return _required(column, as_sequence(column), "the ids that --item-id names")
    if column.guess.kind is Kind.MULTI and is_history(column, items):
        return as_sequence(column)
    found = as_vector(column, asked=False) or as_age(column) or as_date(column, asked=False)
    found = found or (column.feature(Kind.TEXT) if is_text(column) else None)
    if isinstance(found, Feature) and not column.given and not _is_known_before(column, found):
        return f"{'free text' if found.kind is Kind.TEXT else 'a vector'} that {_AFTERWARDS}"
    return found


def _required(column: InspectedColumn, found: Feature | str | None, needed: str) -> Feature:
    if not isinstance(found, Feature):
        raise InputError(
            f"{column.cells.origin.path}: column {quoted(column.name)} does not fit its kind in "
            f"the config; it must hold {needed}" + f" (it has {found})" * bool(found)
        )
    return found


def _is_known_before(column: InspectedColumn, feature: Feature) -> bool:
    """An impression's column that differs among one request's items may be an outcome."""
    if (
        feature.side is not Side.IMPRESSION
        or feature.kind is Kind.DATE
        or column.words & QUERY_WORDS
    ):
        return True
    filled = np.where(column.cells.texts == "", np.nan, np.arange(len(column.cells.texts)))
    return bool(column.sample.is_shared(column.per_row(filled)))
