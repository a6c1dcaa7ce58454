"""A batch of a log as the model sees it. Training, evaluation and scoring all come through here."""

from collections.abc import Mapping

import numpy as np

from widerank.features.codecs import MultiCodec, NumberCodec
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import Codes, Rows, Side
from widerank.features.table import Table
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.formats.lists import Lists


def table_rows(ids: Cells, vocabulary: Vocabulary) -> Codes:
    return vocabulary.codes(ids.texts.to_list(), id_token)[ids.index]


def logged_fields(encoder: Encoder, batch: RawBatch) -> list[Field]:
    """The features that a batch gives itself. An id's code is found in its table."""
    ids = (encoder.spec.user_id, encoder.spec.item_id)
    return [field for name, field in encoder.fields.items() if name in batch and name not in ids]


def encode(
    batch: RawBatch, encoder: Encoder, tables: Mapping[Side, Table]
) -> tuple[Rows, dict[Side, Codes]]:
    """The rows, and each one's row in each table.

    A column of the batch wins over the tables, also where its cell is empty.
    """
    places = {}
    for side, table in tables.items():
        name = encoder.spec.id_column(side)
        if name and name in batch:
            places[side] = table_rows(batch[name], table.ids)
        else:
            places[side] = np.zeros(batch.length, np.int32)
    rows = Rows(
        *(
            tables[side].codes.take(places[side], 0)
            if side in tables
            else encoder.blank(side, batch.length)
            for side in Side
        )
    )
    for field in logged_fields(encoder, batch):
        cells = batch[field.feature.name]
        field.of(rows)[:] = _codes(cells, field).take(cells.index, 0)
    return rows, places


def _codes(cells: Cells, field: Field) -> Codes:
    if isinstance(field.codec, NumberCodec):
        return field.codec.buckets(cells.numbers())
    if isinstance(field.codec, MultiCodec):
        return Lists.in_cells(cells, field.feature).codes(field.codec)
    return field.codec.many(cells.texts.to_list())
