"""A batch of a log as the model sees it. Training, evaluation and scoring all come through here."""

from collections.abc import Mapping

import msgspec
import numpy as np

from widerank.features.arrays import Texts
from widerank.features.contract import Array, Rows, Tensors
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import FIRST_KNOWN, Codes, Side
from widerank.features.table import Table
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.formats.cells import Cells, RawBatch


def table_rows(ids: Cells, vocabulary: Vocabulary) -> Codes:
    return vocabulary.codes(ids.texts.to_list(), id_token)[ids.index]


def table_records(columns: Mapping[str, Array], ids: Vocabulary) -> Texts:
    """A JSON object for each id, less its missing values. `columns` have a value for each code."""
    encode = msgspec.json.Encoder().encode
    rows = zip(ids.tokens, *(column[FIRST_KNOWN:] for column in columns.values()), strict=True)
    records = (
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for _, *row in rows
    )
    return Texts.of(encode(record).decode() for record in records)


def logged_fields(encoder: Encoder, batch: RawBatch) -> list[Field]:
    """The features that a batch gives itself. An id's code is found in its table."""
    ids = {encoder.spec.user_id, encoder.spec.item_id} & encoder.vocabularies.keys()
    return [field for name, field in encoder.fields.items() if name in batch and name not in ids]


def encode(
    batch: RawBatch, encoder: Encoder, tables: Mapping[Side, Table]
) -> tuple[Rows, dict[Side, Codes]]:
    """The rows, and each one's row in each table.

    A row of a log is a `Layer.CANDIDATE`: its cell replaces the table's value, even if empty.
    """
    places = {}
    for side, table in tables.items():
        name = encoder.spec.id_column(side)
        if name and name in batch:
            places[side] = table_rows(batch[name], table.ids)
        else:
            places[side] = np.zeros(batch.length, np.int32)
    rows = table_inputs(encoder, tables, places, batch.length)
    logged_signals = [field for name, field in encoder.derived.items() if name in batch]
    for field in (*logged_fields(encoder, batch), *logged_signals):
        cells = batch[field.feature.name]
        encoded = COLUMNS[field.feature.kind].encode_cells(cells, field.codec)
        field.of(rows)[:] = encoded.take(cells.index, 0)
    return rows, places


def table_inputs(
    encoder: Encoder, tables: Mapping[Side, Table], places: Mapping[Side, Codes], length: int
) -> Rows:
    """The lowest layer: what the tables say of each row's user and item, and nothing else."""
    tensors: Tensors = {}
    for side in Side:
        tensors |= (
            tables[side].take(places[side]) if side in tables else encoder.blank(side, length)
        )
    return encoder.rows(tensors)


def write_derived(encoder: Encoder, rows: Rows, values: Mapping[str, Array]) -> None:
    """Values that the encoder has no feature for are left out. Floats may come as their bits."""
    for name, field in encoder.derived.items():
        if name in values:
            field.of(rows)[:] = values[name].view(rows[field.input].dtype)
