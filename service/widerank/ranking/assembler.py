"""From a query's ids and raw values to a model's inputs."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import NamedTuple, cast

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from widerank.errors import RequestError
from widerank.features.contract import Rows, Tensors
from widerank.features.encoder import Field
from widerank.features.names import Names
from widerank.features.precedence import Layer, lowest_first
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Codes, Side
from widerank.features.values import BadValueError, id_token
from widerank.ranking.query import Id, Query
from widerank.ranking.signals import Signals, request_time
from widerank.repository.version import Version
from widerank.runtime.catalog import Catalog, Found, live_record

_STEP_VALUES = 10_000  # Values of lists, or characters of lists sent as text, in one step.
_EARLIEST_TIME = 1e8  # A smaller number, such as 20250131, is no Unix time.


@dataclass(slots=True)
class Assembled:
    rows: Rows
    """The item side has a row for each candidate; the others have one, unless they vary."""
    slots: Codes
    live: NDArray[np.object_] | None
    """See `Found`: the live records that went into `rows`."""
    unknown_ids: list[Id]
    as_tabled: bool
    """Whether each candidate's item inputs are just its slot's row of the version's table."""
    one_request: bool
    """Whether the candidates share all their other inputs."""
    as_of: float | None = None
    """The Unix time at which the dates' ages were taken, if the version has any."""


class _Values(NamedTuple):
    by_name: Mapping[str, object]
    per_candidate: bool
    """Whether each entry is a column with a value for each candidate."""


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
        self._heads = version.manifest.contract.heads
        self.accept(())
        self._describing = encoder.fields.keys() - {spec.item_id}
        self._of_items = {feature.name for feature in spec.on(Side.ITEM)}
        # An id is encoded by its row in a table, which has every id of its vocabulary.
        self._fields = {
            name: field
            for name, field in encoder.fields.items()
            if name not in (spec.user_id, spec.item_id)
        }

    def accept(self, names: Iterable[str]) -> None:
        """Let requests carry these names too, which this version then ignores."""
        self._names = Names([*self._spec.names(), *names], self._heads)

    @property
    def names(self) -> Names:
        """Those that any request may carry."""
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
        steps = self.steps(query)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return cast(Assembled, end.value)

    def steps(self, query: Query) -> Generator[None, None, Assembled]:
        """`assemble`, which yields after each short piece of the work."""
        try:
            context, columns = (
                self._names.respelt(query.context),
                self._names.respelt(query.columns),
            )
            found = self._find_items(query.ids, columns.get(self._item_id))
            yield
            size, users = len(query.ids), columns.get(self._user_id)
            tensors = self._user_inputs(context, users)
            tensors |= self._encoder.blank(Side.IMPRESSION, 1)
            tensors |= self._encoder.blank(Side.PAIR, size)
            tensors |= found.tensors
            layers = {Layer.CONTEXT: _Values(context, False)}
            if columns:
                layers[Layer.CANDIDATE] = _Values(columns, True)
            if query.stored:
                several = size > 1 and users is not None
                layers[Layer.LIVE_USER] = _Values(self._names.known(query.stored), several)
            if found.live is not None and self.catalog and self.catalog.foreign:
                layers[Layer.LIVE_ITEM] = _Values(self._foreign(self.catalog, found.live), True)
            for layer, values in lowest_first(layers):
                yield from self._write(tensors, layer, values, size)
            as_of = None
            if self._encoder.ages and size:
                as_of = request_time(context.get(self._spec.time or ""), _EARLIEST_TIME)
                self._encoder.write_ages(tensors, as_of)
            if self.signals and size:
                items = self._item_ids(query.ids, columns.get(self._item_id))
                subjects = self.signals.subjects(self.user_ids(query), items, found.slots, tensors)
                self.signals.write(tensors, subjects, context.get(self._spec.time or ""))
        except BadValueError as error:
            raise RequestError(str(error)) from None
        described = [column for name, column in columns.items() if name in self._describing]
        sent = not self._of_items.isdisjoint(context) or not self._of_items.isdisjoint(columns)
        as_tabled = self.catalog is not None and found.live is None and not sent
        unknown_ids = _unknown_ids(query.ids, found.slots, described)
        rows = self._encoder.rows(tensors)
        one_request = max(map(len, rows.of_request().values())) == 1
        rows = rows if one_request else _with_even_sides(rows)
        return Assembled(rows, found.slots, found.live, unknown_ids, as_tabled, one_request, as_of)

    def _write(self, tensors: Tensors, layer: Layer, values: _Values, size: int) -> Iterator[None]:
        stored = layer.is_stored
        for name, value in values.by_name.items():
            field = self._fields.get(name)
            if field is None or (stored and not layer.may_give(field.feature)):
                continue
            if values.per_candidate:
                column = cast(Sequence[object], value)
                column = list(map(field.readable, column)) if stored else column
                yield from _write_column(tensors, field, column, size)
                continue
            try:
                field.write_value(tensors, value)
            except BadValueError:
                if not stored:
                    raise
                field.write_value(tensors, None)
            if field.codec.is_long:
                yield

    def _foreign(self, catalog: Catalog, live: NDArray[np.object_]) -> Mapping[str, object]:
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
            return self.catalog.find(self._item_ids(ids, column))
        except BadValueError as error:
            raise BadValueError(f"{self._item_id}: {error}") from None

    @staticmethod
    def _item_ids(ids: Sequence[Id], column: Sequence[object] | None) -> Sequence[object]:
        """A candidate may name its item apart from its `id`."""
        if column is None:
            return ids
        return [key if item is UNSET else item for key, item in zip(ids, column, strict=True)]

    def _user_inputs(
        self, context: Mapping[str, object], column: Sequence[object] | None
    ) -> Tensors:
        if self._users is None:
            return self._encoder.blank(Side.USER, 1)
        shared = context.get(self._user_id)
        try:
            if column is None:
                row = self._users.ids.code(shared, id_token)
                return {
                    name: rows[row : row + 1].copy() for name, rows in self._users.tensors.items()
                }
            ids = [shared if user is UNSET else user for user in column]
            return self._users.take(self._users.ids.codes(ids, id_token))
        except BadValueError as error:
            raise BadValueError(f"{self._user_id}: {error}") from None


def _with_even_sides(rows: Rows) -> Rows:
    """If one of a side's inputs has a row for each candidate, the graphs need that of all."""
    longest = {side: max(map(len, rows.on(side).values())) for side in rows.sides.values()}
    short = [name for name, side in rows.sides.items() if len(rows[name]) < longest[side]]
    return rows.replaced({name: rows[name].repeat(longest[rows.sides[name]], 0) for name in short})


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


def _unknown_ids(ids: Sequence[Id], slots: Codes, features: list[Sequence[object]]) -> list[Id]:
    places = (slots < FIRST_KNOWN).nonzero()[0].tolist()
    for column in features:
        places = [place for place in places if column[place] is UNSET or column[place] is None]
    return list(dict.fromkeys([ids[place] for place in places]))
