"""From a ranked request to its line in the log, with the raw values that the assembler used."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Raw

from widerank.features.contract import FLOATS, Array
from widerank.features.encoder import Field
from widerank.features.names import Names
from widerank.features.precedence import Layer, merged
from widerank.features.spec import FIRST_KNOWN, Codes, Side
from widerank.features.table import Table, record_texts
from widerank.features.values import id_token
from widerank.journal.records import FORMAT, Answer, Source
from widerank.ranking.result import Result
from widerank.repository.version import TRAINING_STATE, Version
from widerank.runtime.catalog import live_record

_T = TypeVar("_T")

_NOTHING = Raw(b"{}")
_CACHED_ITEMS = 20_000
_AT_ONCE = 64

_encode = msgspec.json.Encoder().encode


class Columns:
    """What is logged for one version, under the names that its training log had."""

    def __init__(self, version: Version, collected: Sequence[str]) -> None:
        self._fields = version.encoder.fields
        spec = version.encoder.spec
        self._ids = [name for name in (spec.user_id, spec.item_id) if name]
        self._names = Names([*self._ids, *self._fields, *collected])
        logged = dict.fromkeys(map(self._names.require, [*self._fields, *collected]))
        self.features = tuple(name for name in logged if name not in self._ids)

    def sent(self, named: Mapping[str, _T]) -> Mapping[str, _T]:
        return self._names.known(named)

    def overlaid(self, record: Raw, layer: Layer, live: Mapping[str, object]) -> Raw:
        """A table's record under live values. One that the version cannot read was missing."""
        values = {}
        for name, value in self.sent(live).items():
            field = self._fields.get(name)
            if name not in self._ids and (field is None or layer.may_give(field.feature)):
                values[name] = field.readable(value) if field else value
        return _merged({Layer.TABLE: record, layer: Raw(_encode(values))}) if values else record


class LineEncoder:
    """Writes the lines of one version's answers."""

    def __init__(self, version: Version, collected: Sequence[str]) -> None:
        self._spec = version.encoder.spec
        self._users, self._items = version.tables.get(Side.USER), version.tables.get(Side.ITEM)
        self._columns = columns = Columns(version, collected)
        self._signals, contract = version.encoder.derived, version.manifest.contract
        ids, features = (
            (self._spec.user_id, self._spec.item_id),
            (*columns.features, *self._signals),
        )
        source = Source(
            version.number,
            *ids,
            features,
            contract.heads,
            contract.amounts,
            version.manifest.copy_of,
            trained_elsewhere=TRAINING_STATE not in version.manifest.checksums,
        )
        self._source = Raw(_encode(source))
        self._live_item = lru_cache(_CACHED_ITEMS)(partial(_live_item, columns, self._items))

    def candidates(self, result: Result) -> Iterator[Raw]:
        """What was sent with each returned item, and its signals: most of a long line's cost."""
        sent, signals = self._columns.sent(result.query.columns), self._signals_of(result, True)
        if not (sent or signals):
            return
        for start in range(0, len(result.order), _AT_ONCE):
            places = result.order[start : start + _AT_ONCE]
            decoded = {name: _decoded(field, rows[places]) for name, field, rows in signals}
            for at, place in enumerate(places.tolist()):
                yield Raw(_encode(_row(sent, place) | _row(decoded, at)))

    def line(self, result: Result, time: float, candidates: list[Raw]) -> bytes:
        columns, user_id = self._columns, self._spec.user_id or ""
        context, sent = dict(columns.sent(result.query.context)), columns.sent(result.query.columns)
        context.pop(self._spec.item_id or "", None)  # The assembler does not read it there.
        for name, field, rows in self._signals_of(result, False):
            context[name] = _decoded(field, rows)[0]
        owners = {user_id: sent[user_id]} if user_id in sent else {}
        items, stored = self._item_records(result), result.query.stored
        if owners and result.size > 1:
            # Each candidate has its own user, whose record goes under the item's.
            user, items = _NOTHING, items or [_NOTHING] * len(candidates)
            for at, place in enumerate(result.order.tolist()):
                owner = _row(owners, place).get(user_id, context.get(user_id))
                record = self._user_record(owner, _row(stored, place))
                items[at] = _merged({Layer.LIVE_USER: record, Layer.LIVE_ITEM: items[at]})
        else:
            user = self._user_record(_row(owners, 0).get(user_id, context.get(user_id)), stored)
        returned = result.ranking.items
        answer = Answer(
            FORMAT,
            time,
            result.ranking.request_id,
            self._source,
            [item.id for item in returned],
            [item.score for item in returned],
            user,
            items,
            Raw(_encode(context)),
            candidates,
            result.ranking.policy,
            _predictions(result),
            result.assembled.as_of,
        )
        return _encode(answer) + b"\n"

    def _signals_of(self, result: Result, varying: bool) -> list[tuple[str, Field, Array]]:
        """Those that differ between candidates, or else those that all share."""
        rows = result.assembled.rows
        return [
            (name, field, field.of(rows))
            for name, field in self._signals.items()
            if (len(rows[field.input]) > 1) == varying
        ]

    def _user_record(self, user: object, stored: Mapping[str, object]) -> Raw:
        table = self._users
        record = _record(table, table.ids.code(user, id_token)) if table else _NOTHING
        return self._columns.overlaid(record, Layer.LIVE_USER, stored) if stored else record

    def _item_records(self, result: Result) -> list[Raw]:
        if self._items is None:
            return []
        slots, live = result.assembled.slots.take(result.order), result.assembled.live
        records = _records(self._items, slots)
        if live is not None:
            for place, text in enumerate(live.take(result.order).tolist()):
                if text:
                    records[place] = self._live_item(slots.item(place), text)
        return records


def _predictions(result: Result) -> dict[str, list[float | None]]:
    heads = result.version.manifest.contract.heads
    if len(heads) == 1 and result.by_formula is None:
        return {}
    # NaN, where the full model did not run, is written as null.
    return dict(zip(heads, result.predictions()[result.order].T.tolist(), strict=True))


def _decoded(field: Field, rows: Array) -> Sequence[object]:
    if field.codec.encoding == FLOATS:  # The same as `decode` gives, several times faster.
        values: list[object] = rows.astype(np.float64).round(2).tolist()
        return values
    return list(map(field.codec.decode, rows.tolist()))


def _row(columns: Mapping[str, Any], place: int) -> dict[str, object]:
    return {
        name: value for name, column in columns.items() if (value := column[place]) is not UNSET
    }


def _records(table: Table, rows: Codes) -> list[Raw]:
    """The table's own JSON, not decoded."""
    return [Raw(text) if text else _NOTHING for text in record_texts(table.records, rows)]


def _record(table: Table, row: int) -> Raw:
    return (
        Raw(table.records[row - FIRST_KNOWN]) if FIRST_KNOWN <= row < table.ids.size else _NOTHING
    )


def _live_item(columns: Columns, table: Table | None, row: int, text: bytes) -> Raw:
    record = _record(table, row) if table else _NOTHING
    return columns.overlaid(record, Layer.LIVE_ITEM, live_record(text))


def _merged(records: Mapping[Layer, Raw]) -> Raw:
    decoded = {layer: msgspec.json.decode(record) for layer, record in records.items()}
    return Raw(_encode(merged(decoded)))
