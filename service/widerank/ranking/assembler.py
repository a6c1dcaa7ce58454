"""From a query's ids and raw values to a model's inputs."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import length_hint
from typing import Any

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from widerank.errors import RequestError
from widerank.features.contract import Rows, Tensors, blank
from widerank.features.encoder import Field
from widerank.features.names import Names
from widerank.features.precedence import Layer
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Codes, Side
from widerank.features.values import BadValueError, id_token
from widerank.ranking.query import Id, Query
from widerank.ranking.signals import Signals, request_time
from widerank.repository.version import Version
from widerank.runtime.catalog import Catalog, Found, live_record
from widerank.steps import run_to_end

_STEP_VALUES = 10_000  # Values of lists, or characters of lists sent as text, in one step.
_SHORT_LIST = 200
_EARLIEST_TIME = 1e8  # A smaller number, such as 20250131, is no Unix time.


@dataclass(slots=True)
class Assembled:
    rows: Rows
    """The item side has a row for each candidate; the others have one, unless they vary."""
    slots: Codes
    live: NDArray[np.object_] | None
    """See `Found`: the live records that went into `rows`."""
    unknown_ids: list[Id]
    revision: int | None
    """The catalog's revision, if each candidate's item inputs are just its slot's row of that."""
    one_request: bool
    """Whether the candidates share all their other inputs."""
    as_of: float | None = None
    """The Unix time at which the dates' ages were taken, if the version has any."""
    unknown_user: bool = False
    were_seen: Callable[[], NDArray[np.bool_]] | None = None
    """Whether the user has seen each candidate, if the signals were read for this request."""


class Assembler:
    """Starts from the version's tables, and writes each higher `Layer` over them."""

    def __init__(self, version: Version) -> None:
        self._encoder = encoder = version.encoder
        self._spec = spec = encoder.spec
        self._user_id, self._item_id = spec.user_id or "", spec.item_id or ""
        self._tables = version.tables
        self._users = version.tables.get(Side.USER)
        items = version.tables.get(Side.ITEM)
        self.catalog = Catalog(encoder, items) if items else None
        stored = version.signals
        self.signals = Signals(stored, encoder, items) if stored and items else None
        self._numeric_user = encoder.numeric_ids.get(Side.USER)
        self._numeric_item = encoder.numeric_ids.get(Side.ITEM)
        self._heads = version.manifest.contract.heads
        self.accept(())
        self._non_id_features = encoder.fields.keys() - {spec.item_id}
        self._of_items = {feature.name for feature in spec.on(Side.ITEM)}
        # The ids need no fields here: their codes come with their rows of the tables.
        self._fields = {
            name: field
            for name, field in encoder.fields.items()
            if name not in (spec.user_id, spec.item_id)
        }
        self._live_user_fields = {
            name: field
            for name, field in self._fields.items()
            if Layer.LIVE_USER.may_give(field.feature)
        }
        self._missing = {tensor.name: blank([tensor], 1)[tensor.name] for tensor in encoder.inputs}
        """A row of missing values for each input, in the model's order."""
        self._pair_inputs = [tensor for tensor in encoder.inputs if tensor.side is Side.PAIR]

    def accept(self, names: Iterable[str]) -> None:
        """Let requests carry these names too, which this version then ignores."""
        self._names = Names([*self._spec.names(), *names], self._heads, self._spec)

    @property
    def names(self) -> Names:
        """The names that any request may carry."""
        return self._names

    def hold_vocabularies(self) -> None:
        for name, vocabulary in self._encoder.vocabularies.items():
            if name in self._fields:
                vocabulary.hold()
        for table in self._tables.values():
            table.ids.hold()

    def user_id(self, context: Mapping[str, object]) -> str | None:
        """The id of the user that a request is for, if it names one."""
        try:
            return id_token(self._names.known(context).get(self._user_id))
        except BadValueError as error:
            raise RequestError(f"{self._user_id}: {error}") from None

    def user_ids(self, query: Query) -> list[str | None]:
        """One id; or one for each candidate, if any names a user of its own. With several, each
        value of `query.stored` must be a column."""
        shared = self.user_id(query.context)
        column = self._names.known(query.columns).get(self._user_id)
        if column is None:
            return [shared]
        return [shared if user is UNSET else self.user_id({self._user_id: user}) for user in column]

    def assemble(self, query: Query) -> Assembled:
        return run_to_end(self.steps(query))

    def steps(self, query: Query) -> Generator[None, None, Assembled]:
        """`assemble`, which yields after each short piece of the work."""
        context, size = self._names.respelt(query.context), len(query.ids)
        columns = query.columns and self._names.respelt(query.columns)
        tensors = {name: row.copy() for name, row in self._missing.items()}
        try:
            found = self._find_items(query.ids, columns.get(self._item_id))
            yield
            tensors |= found.tensors
            if self._pair_inputs:
                tensors |= blank(self._pair_inputs, size)
            users = columns.get(self._user_id)
            unknown_user = self._write_users(tensors, context.get(self._user_id), users)
            # Each layer is written over the ones before it, in the order of `Layer`.
            if query.stored:
                stored: Mapping[str, Any] = self._names.known(query.stored)
                if size > 1 and users is not None:
                    yield from _write_stored_columns(tensors, self._live_user_fields, stored, size)
                else:
                    yield from _write_values(tensors, self._live_user_fields, stored, stored=True)
            if found.live is not None and self.catalog and self.catalog.foreign:
                foreign = self._foreign(self.catalog, found.live)
                yield from _write_stored_columns(tensors, self._fields, foreign, size)
            yield from _write_values(tensors, self._fields, context)
            for name, column in columns.items():
                if field := self._fields.get(name):
                    yield from _write_column(tensors, field, column, size)
            as_of = were_seen = None
            if self._encoder.ages and size:
                as_of = request_time(context.get(self._spec.time or ""), _EARLIEST_TIME)
                self._encoder.write_ages(tensors, as_of)
            if self.signals and size:
                items = self._item_ids(query.ids, columns.get(self._item_id))
                subjects = self.signals.subjects(self.user_ids(query), items, found.slots, tensors)
                self.signals.write(tensors, subjects, context.get(self._spec.time or ""))
                were_seen = partial(self.signals.were_seen, subjects)
        except BadValueError as error:
            raise RequestError(str(error)) from None
        overridden = not (self._of_items.isdisjoint(context) and self._of_items.isdisjoint(columns))
        rows = Rows(tensors, self._encoder.sides)
        one_request = max(map(len, rows.of_request().values())) == 1
        return Assembled(
            rows if one_request else _with_even_sides(rows),
            found.slots,
            found.live,
            self._unknown_ids(query.ids, found.slots, columns),
            None if overridden or self.catalog is None else found.revision,
            one_request,
            as_of,
            unknown_user and not query.stored,
            were_seen,
        )

    def _unknown_ids(
        self, ids: Sequence[Id], slots: Codes, columns: Mapping[str, Sequence[object]]
    ) -> list[Id]:
        if not (places := (slots < FIRST_KNOWN).nonzero()[0].tolist()):
            return []
        for name in self._non_id_features & columns.keys():
            column = columns[name]
            places = [place for place in places if column[place] is UNSET or column[place] is None]
        return list(dict.fromkeys([ids[place] for place in places]))

    def _foreign(
        self, catalog: Catalog, live: NDArray[np.object_]
    ) -> Mapping[str, Sequence[object]]:
        """Live items' values for features that this version has on another side than the item's.

        The catalog has already encoded their other values.
        """
        records = list(map(live_record, live))
        columns = {name: [row.get(name, UNSET) for row in records] for name in catalog.foreign}
        return self._names.known(columns)

    def _find_items(self, ids: Sequence[Id], column: Sequence[object] | None) -> Found:
        if self.catalog is None:
            slots = np.full(len(ids), UNKNOWN, np.int32)
            return Found(slots, self._encoder.blank(Side.ITEM, len(ids)), None)
        try:
            items = self._item_ids(ids, column)
            found = self.catalog.find(items)
            if field := self._numeric_item:
                is_new = (found.slots == UNKNOWN) | (found.slots >= self.catalog.table.ids.size)
                if is_new.any():
                    field.write_ids(found.tensors[field.input], is_new.nonzero()[0], items)
                    return found._replace(revision=None)
            return found
        except BadValueError as error:
            raise BadValueError(f"{self._item_id}: {error}") from None

    @staticmethod
    def _item_ids(ids: Sequence[Id], column: Sequence[object] | None) -> Sequence[object]:
        """A candidate's item is its `id`, unless it also has the log's item id column."""
        if column is None:
            return ids
        return [key if item is UNSET else item for key, item in zip(ids, column, strict=True)]

    def _write_users(
        self, tensors: Tensors, shared: object, column: Sequence[object] | None
    ) -> bool:
        """Write the users' rows of the table, and say whether the one user has none."""
        if self._users is None:
            return False
        try:
            if column is not None:
                ids = [shared if user is UNSET else user for user in column]
                tensors |= self._users.take(self._users.ids.codes(ids, id_token))
                is_unknown = False
            else:
                ids, row = [shared], self._users.ids.code(shared, id_token)
                for name, rows in self._users.tensors.items():
                    tensors[name][0] = rows[row]
                is_unknown = row == UNKNOWN
            if field := self._numeric_user:
                field.write_ids(tensors[field.input], np.arange(len(ids)), ids)
        except BadValueError as error:
            raise BadValueError(f"{self._user_id}: {error}") from None
        return is_unknown


def _with_even_sides(rows: Rows) -> Rows:
    """If one of a side's inputs has a row for each candidate, the graphs need that of all."""
    longest = {side: max(map(len, rows.on(side).values())) for side in rows.sides.values()}
    short = [name for name, side in rows.sides.items() if len(rows[name]) < longest[side]]
    return rows.replaced({name: rows[name].repeat(longest[rows.sides[name]], 0) for name in short})


def _write_values(
    tensors: Tensors,
    fields: Mapping[str, Field],
    values: Mapping[str, object],
    stored: bool = False,
) -> Iterator[None]:
    """A stored value that the version cannot read is missing. A sent one is an error."""
    for name, value in values.items():
        if field := fields.get(name):
            try:
                field.write_value(tensors, value)
            except BadValueError:
                if not stored:
                    raise
                field.write_value(tensors, None)
            if field.codec.is_long and length_hint(value) > _SHORT_LIST:
                yield


def _write_stored_columns(
    tensors: Tensors,
    fields: Mapping[str, Field],
    columns: Mapping[str, Sequence[object]],
    size: int,
) -> Iterator[None]:
    for name, column in columns.items():
        if field := fields.get(name):
            yield from _write_column(tensors, field, list(map(field.readable, column)), size)


def _write_column(
    tensors: Tensors, field: Field, values: Sequence[object], size: int
) -> Iterator[None]:
    if len(tensors[field.input]) != size:
        tensors[field.input] = tensors[field.input].repeat(size, 0)
    step = max(1, size)
    if field.codec.is_long:
        step = math.ceil(step / (1 + sum(map(length_hint, values)) // _STEP_VALUES))
    for start in range(0, size, step):
        piece = slice(start, start + step)
        field.write_column(tensors[field.input][piece], values[piece])
        yield
