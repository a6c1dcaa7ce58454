"""Hides values from the model now and then, so that it learns what to do without them."""

import numpy as np

from widerank.features.contract import Rows
from widerank.features.encoder import Field
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Side
from widerank_export.dataset.prepare import Prepared
from widerank_export.models.embeddings import fields_on

Holders = np.typing.NDArray[np.intp]

_FEATURE_RATE = 0.005
_ROW_RATE = 0.05
_ANONYMOUS_RATE = 0.005
_NEWCOMER_RATES = 0.02, 0.15
_FEW = 3
_SAMPLE = 20_000


class Masking:
    """Makes a few rows look as requests will.

    That is: a feature is missing or has a new value; a user or item is new but described; or
    nothing at all is known of one. The more newcomers the validation rows have, the more are made.
    """

    def __init__(self, data: Prepared) -> None:
        encoder = data.encoder
        self._fields = list(encoder.all_fields.values())
        self._ids: dict[Side, tuple[Field, float]] = {}
        self._holders: dict[Side, list[tuple[Field, Holders]]] = {}
        sample = data.valid.rows(slice(-_SAMPLE, None))
        for side in Side:
            if field := encoder.fields.get(encoder.spec.id_column(side) or ""):
                new = np.mean(field.of(sample) == UNKNOWN)
                self._ids[side] = field, float(np.clip(new / 4, *_NEWCOMER_RATES))
                self._holders[side] = _holders(data, field)

    def apply(self, rows: Rows, random: np.random.Generator) -> None:
        """Changes `rows` in place."""
        count = rows.size

        def drawn(rate: float) -> np.typing.NDArray[np.int64]:
            return random.integers(max(count, 1), size=random.binomial(count, rate))

        rate = min(_FEATURE_RATE, _ROW_RATE / len(self._fields))
        for field in self._fields:
            codes = field.of(rows)
            codes[drawn(rate)] = MISSING
            if field.codec.has_vocabulary:
                new = drawn(rate)
                codes[new] = MISSING
                codes[new, 0] = UNKNOWN
        for side in Side:
            anonymous = drawn(_ANONYMOUS_RATE)
            for tensor in rows.on(side).values():
                tensor[anonymous] = MISSING
            if side in self._ids:
                field, newcomers = self._ids[side]
                field.of(rows)[anonymous[::2]] = UNKNOWN
                field.of(rows)[drawn(newcomers)] = UNKNOWN
                self._hide_aliases(rows, side, random)

    def _hide_aliases(self, rows: Rows, side: Side, random: np.random.Generator) -> None:
        """A value that few ids hold, such as a postcode, is nearly another name for the id.

        Its embedding would learn those users' tastes, and apply them to any newcomer who shares the
        value. So it is hidden often, and always when the id is, and only the id learns them.
        """
        nameless = self._ids[side][0].of(rows)[:, 0] < FIRST_KNOWN
        for field, holders in self._holders[side]:
            codes = field.of(rows)[:, 0]
            held = holders[codes]
            hidden = (random.random(len(codes)) < 1 / (1 + held)) | (nameless & (held <= _FEW))
            codes[hidden & (codes >= FIRST_KNOWN)] = UNKNOWN


def _holders(data: Prepared, id_field: Field) -> list[tuple[Field, Holders]]:
    """For each category on the id's side, how many known ids hold each value; at least 1."""
    side = id_field.feature.side
    table = data.tables[side].tensors[id_field.input]
    known = table[:, id_field.columns.start] >= FIRST_KNOWN
    return [
        (field, np.bincount(table[known, field.columns.start], minlength=field.codec.size).clip(1))
        for field in fields_on(data.encoder, side)
        if field.codec.has_vocabulary and not field.codec.is_list and field is not id_field
    ]
