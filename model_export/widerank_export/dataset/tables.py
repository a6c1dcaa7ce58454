"""The user and item tables: every id seen anywhere, with its latest raw values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Feature, Side, Spec, fold
from widerank.features.table import Table
from widerank.features.values import BadValueError, Value, id_token
from widerank.features.vocabulary import Vocabulary
from widerank.repository.version import Version
from widerank_export.dataset.encoding import table_records, table_rows
from widerank_export.dataset.extras import Extras, gather_extras
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.dataset.last_seen import LastSeen
from widerank_export.formats.cells import Cells
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.log import Log

Values = NDArray[np.object_]


@dataclass(frozen=True)
class TableIds:
    vocabulary: Vocabulary
    carried: int
    """How many come from the earlier version alone."""
    expired: int


def gather_ids(
    side: Side, log: Log, file: TableFile | None, history: LastSeen, previous: Version | None
) -> TableIds:
    """The ids of the log and the file, and those of the earlier table that have not expired.

    A file replaces the earlier table, except for ids whose embeddings a warm start inherits.
    """
    name = log.roles.ids[side]
    texts: set[str] = set()
    for part in log.parts:
        texts.update(part.batch[name].texts.to_list())
    seen = set(filter(None, map(id_token, texts)))
    if not seen:
        raise InputError(
            f"{log.sources[0].path}, column {quoted(name)}: every id is empty; "
            f"fill them in, or pass --{side}-id '' to train without"
        )
    if file:
        seen.update(filter(None, map(id_token, file.ids.texts)))
        embedded = previous.encoder.vocabularies.get(name) if previous else None
        learnt = set(embedded.tokens) if embedded else set()
        kept = {key: day for key, day in history.last_seen.items() if key in learnt or key in seen}
        history = replace(history, last_seen=kept)
    vocabulary = history.updated(seen, sorted(seen), expire=True)
    vocabulary.hold()
    carried = len(vocabulary.tokens) - len(seen)
    return TableIds(vocabulary, carried, len(history.last_seen.keys() - seen) - carried)


class TableDraft:
    """A value comes from the first of: the file, the id's latest row, the earlier version."""

    def __init__(self, side: Side, log: Log, features: Sequence[Feature], ids: Vocabulary) -> None:
        self._side = side
        self._log = log
        self._id = log.roles.ids[side]
        self._features = [f for f in features if f.side is side and f.name != self._id]
        self._used = [log.roles.label, *(feature.name for feature in features)]
        self.ids = ids
        self.values = {feature.name: np.full(ids.size, None, object) for feature in self._features}
        """By feature, the raw value in each of the table's rows."""
        self.extras = Extras()

    def fill(self, earlier: Version | None, file: TableFile | None) -> None:
        if earlier and self._side in earlier.tables and self._features:
            self._take_earlier(earlier.tables[self._side], earlier.encoder.spec)
        self._take_latest(self._log)
        if file:
            rows = table_rows(file.ids, self.ids)
            for feature in self._features:
                if cells := file.columns.get(fold(feature.name)):
                    self.values[feature.name][rows] = cell_values(cells, feature)
        if self._side is Side.ITEM:
            self.extras = gather_extras(self.ids, file, earlier, self._used)

    def finish(self, encoder: Encoder) -> Table:
        tensors = encoder.blank(self._side, self.ids.size)
        id_field = encoder.fields[self._id]
        if id_field.codec.has_vocabulary:
            id_field.of(tensors)[UNKNOWN] = UNKNOWN
        id_field.write_column(tensors[id_field.input][FIRST_KNOWN:], list(self.ids.tokens))
        for name, values in self.values.items():
            field = encoder.fields[name]
            columns = COLUMNS[field.feature.kind]
            field.of(tensors)[:] = columns.encode_values(values.tolist(), field.codec)
        return Table(self.ids, tensors, table_records(self.values, self.ids), self.extras.records)

    def _take_earlier(self, table: Table, spec: Spec) -> None:
        """Features are matched by name. A value that does not fit its new kind is missing."""
        current = {fold(feature.name): feature for feature in self._features}
        pairs = [(old, new) for old in spec.on(self._side) if (new := current.get(fold(old.name)))]
        rows = self.ids.codes(list(table.ids.tokens), id_token).tolist()
        for old_row, row in enumerate(rows, FIRST_KNOWN):
            record = table.record(old_row) if row >= FIRST_KNOWN else {}
            for old, new in pairs:
                if (value := record.get(old.name)) is not None:
                    self.values[new.name][row] = _carried(value, old, new)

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
                    values = COLUMNS[feature.kind].row_values(cells, feature, times[newer])
                    self.values[feature.name][rows[newer]] = np.fromiter(values, object, len(newer))


def _carried(value: Value, old: Feature, new: Feature) -> Value:
    columns = COLUMNS[new.kind]
    try:
        if old.kind is new.kind:
            return columns.carry(value, new)
        is_single = isinstance(value, list) and len(value) == 1
        return columns.convert(cast(list[Value], value)[0] if is_single else value, new)
    except BadValueError:
        return None


def cell_values(cells: Cells, feature: Feature) -> Values:
    """Each row's value as it would stand in a request, or None."""
    values = COLUMNS[feature.kind].values(cells, feature)
    return np.fromiter(values, object, len(values))[cells.index]
