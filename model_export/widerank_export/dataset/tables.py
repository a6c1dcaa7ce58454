"""The user and item tables: every id seen anywhere, with its latest raw values."""

import sys
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.arrays import Texts
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Feature, Side, fold
from widerank.features.table import Table
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.encoding import table_rows
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.formats.cells import Cells
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.log import Log

Values = NDArray[np.object_]


class TableDraft:
    """A value comes from the first of: the file, the id's latest row, the previous table."""

    def __init__(
        self,
        side: Side,
        features: Sequence[Feature],
        log: Log,
        file: TableFile | None,
        previous: Table | None,
    ) -> None:
        self._side = side
        self._id = log.roles.ids[side]
        self._features = [own for own in features if own.side is side and own.name != self._id]
        self.ids = self._gather_ids(log, file, previous)
        self.values = {own.name: np.full(self.ids.size, None, object) for own in self._features}
        """By feature, the raw value in each of the table's rows."""
        if previous:
            for row in range(FIRST_KNOWN, previous.ids.size):
                for name, value in previous.record(row).items():
                    # Many lists hold the same tokens, and a string takes seven times a reference.
                    shared = [*map(sys.intern, map(str, value))] if type(value) is list else value
                    self.values[name][row] = shared
        self._take_latest(log)
        if file:
            rows = table_rows(file.ids, self.ids)
            for feature in self._features:
                if cells := file.columns.get(fold(feature.name)):
                    self.values[feature.name][rows] = cell_values(cells, feature)

    def finish(self, encoder: Encoder) -> Table:
        tensors = encoder.blank(self._side, self.ids.size)
        id_field = encoder.fields[self._id]
        id_field.of(tensors)[UNKNOWN] = UNKNOWN
        id_field.write_column(tensors[id_field.input][FIRST_KNOWN:], list(self.ids.tokens))
        for name, values in self.values.items():
            field = encoder.fields[name]
            columns = COLUMNS[field.feature.kind]
            field.of(tensors)[:] = columns.encode_values(values.tolist(), field.codec)
        return Table(self.ids, tensors, Texts.of(self._records()))

    def _records(self) -> Iterator[str]:
        encode = msgspec.json.Encoder().encode
        for _, *row in zip(
            self.ids.tokens, *(own[FIRST_KNOWN:] for own in self.values.values()), strict=True
        ):
            pairs = zip(self.values, row, strict=True)
            yield encode({name: value for name, value in pairs if value is not None}).decode()

    def _gather_ids(self, log: Log, file: TableFile | None, previous: Table | None) -> Vocabulary:
        texts: set[str] = set()
        for part in log.parts:
            texts.update(part.batch[self._id].texts.to_list())
        ids = set(filter(None, map(id_token, texts)))
        if not ids:
            raise InputError(
                f"{log.sources[0].path}, column {quoted(self._id)}: every id is empty; "
                f"fill them in, or pass --{self._side}-id '' to train without"
            )
        if file:
            listed = set(filter(None, map(id_token, file.ids.texts)))
            if ids.isdisjoint(listed):
                raise InputError(
                    f"{file.path}, column {quoted(file.ids.origin.column)}: no id is in the log "
                    f"(it has {quoted(min(listed))}, the log {quoted(min(ids))}); "
                    "write ids the same way in both"
                )
            ids |= listed
        known = list(previous.ids.tokens) if previous else []
        vocabulary = Vocabulary.of([*known, *sorted(ids.difference(known))])
        vocabulary.hold()
        return vocabulary

    def _take_latest(self, log: Log) -> None:
        newest: dict[str, NDArray[np.float64]] = {}
        for part in log.parts:
            logged = [feature for feature in self._features if feature.name in part.batch]
            if not logged:
                continue
            rows = table_rows(part.batch[self._id], self.ids)
            times = part.times()
            if times is None:
                times = np.full(len(rows), np.inf)
            backwards = np.argsort(times, kind="stable")[::-1]
            lasts = backwards[np.unique(rows[backwards], return_index=True)[1]]
            lasts = lasts[rows[lasts] >= FIRST_KNOWN]
            for feature in logged:
                if feature.name not in newest:
                    newest[feature.name] = np.full(self.ids.size, -np.inf)
                newer = lasts[times[lasts] >= newest[feature.name][rows[lasts]]]
                newest[feature.name][rows[newer]] = times[newer]
                if len(newer):
                    cells = part.batch[feature.name].take(newer)
                    self.values[feature.name][rows[newer]] = cell_values(cells, feature)


def cell_values(cells: Cells, feature: Feature) -> Values:
    """Each row's value as it would stand in a request, or None."""
    values = COLUMNS[feature.kind].values(cells, feature)
    return np.fromiter(values, object, len(values))[cells.index]
