"""From a query's ids and raw values to encoded rows."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint
from typing import TypeVar, cast

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from widerank.errors import RequestError, quoted
from widerank.features.encoder import Field
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Codes, Kind, Rows, Side, fold
from widerank.features.values import BadValueError, id_token
from widerank.ranking.query import Id, Query
from widerank.repository.version import Version
from widerank.runtime.catalog import Catalog, Found, live_record

_T = TypeVar("_T")

_PIECE = 10_000  # Values of lists, or characters of lists sent as text, in one step.


@dataclass(frozen=True, slots=True)
class Assembled:
    rows: Rows
    """The item side has a row for each candidate; the others have one, unless they vary."""
    slots: Codes
    live: NDArray[np.object_] | None
    """See `Found`: the live records that went into `rows`."""
    unknown_ids: list[Id]
    as_tabled: bool
    """Whether each candidate's item codes are just its slot's row of the version's table."""


class Assembler:
    """A value comes from the first of: the candidate, the context, live features, the tables."""

    def __init__(self, version: Version) -> None:
        self._encoder = encoder = version.encoder
        self._spec = spec = encoder.spec
        self._tables = version.tables
        self._users = version.tables.get(Side.USER)
        items = version.tables.get(Side.ITEM)
        self.catalog = Catalog(encoder, items) if items else None
        self._own = {fold(name): name for name in spec.names()}
        self._exact = spec.names()
        self._describing = encoder.fields.keys() - {spec.item_id}
        self._of_items = {feature.name for feature in spec.on(Side.ITEM)}
        self._others: dict[str, str] = {}
        # An id is encoded by its row in a table, which has every id of its vocabulary.
        self._fields = {
            name: field
            for name, field in encoder.fields.items()
            if name not in (spec.user_id, spec.item_id)
        }

    def accept(self, names: Iterable[str]) -> None:
        """Let requests carry these names too, which this version then ignores."""
        self._others = {fold(name): name for name in names}

    def hold_vocabularies(self) -> None:
        for name, vocabulary in self._encoder.vocabularies.items():
            if name in self._fields:
                vocabulary.hold()
        for table in self._tables.values():
            table.ids.hold()

    def canonical(self, name: str) -> str:
        """A request's name as the log spelt it. Raises if nothing knows it."""
        if name in self._exact:
            return name
        folded = fold(name)
        if known := self._own.get(folded) or self._others.get(folded):
            return known
        names = self._others | self._own
        longer = [known for known in names if folded in known]
        nearest = difflib.get_close_matches(folded[:100], longer or names, n=1, cutoff=0)
        remedy = f"did you mean {quoted(names[nearest[0]])}?" if nearest else "leave it out"
        raise RequestError(f"{quoted(name)} is not a known feature; {remedy}", "unknown_feature")

    def user_id(self, context: Mapping[str, object]) -> str | None:
        """The id of the user that a request is for, if it names one."""
        try:
            return id_token(self._renamed(context).get(self._spec.user_id or ""))
        except BadValueError as error:
            raise RequestError(f"{self._spec.user_id}: {error}") from None

    def user_ids(self, query: Query) -> list[str | None]:
        """One id; or one for each candidate, if any names a user of its own. With several, each
        value of `query.stored` must be a column."""
        shared = self.user_id(query.context)
        own = self._renamed(query.columns).get(self._spec.user_id or "")
        if own is None:
            return [shared]
        name = self._spec.user_id or ""
        return [shared if value is UNSET else self.user_id({name: value}) for value in own]

    def batch(self, query: Query) -> Assembled:
        return next(filter(None, self.steps(query)))

    def steps(self, query: Query) -> Iterator[Assembled | None]:
        """None after each short piece of the work, and then the batch."""
        try:
            yield from self._steps(query)
        except BadValueError as error:
            raise RequestError(str(error)) from None

    def _steps(self, query: Query) -> Iterator[Assembled | None]:
        context, columns = self._renamed(query.context), self._renamed(query.columns)
        found = self._find_items(query.ids, columns.get(self._spec.item_id or ""))
        yield None
        sides = {
            Side.USER: self._user_codes(context, columns.get(self._spec.user_id or "")),
            Side.IMPRESSION: self._encoder.blank(Side.IMPRESSION, 1),
            Side.ITEM: found.codes,
        }
        size = len(query.ids)
        for name, value in query.stored.items():
            if not (field := self._stored_field(name)) or field.feature.side is Side.ITEM:
                continue
            if size > 1 and self._spec.user_id in columns:
                each = cast(Sequence[object], value)
                yield from self._write_column(sides, field, list(map(field.readable, each)), size)
                continue
            try:
                self._encoder.write_value(sides[field.feature.side], field, value)
            except BadValueError:  # It was stored for a version in which it is of another kind.
                self._encoder.write_value(sides[field.feature.side], field, None)
        if self.catalog and self.catalog.foreign and found.live is not None:
            records = list(map(live_record, found.live))
            for name in self.catalog.foreign:
                if field := self._stored_field(name):
                    values = [field.readable(record.get(name, UNSET)) for record in records]
                    yield from self._write_column(sides, field, values, size)
        for name, value in context.items():
            if field := self._fields.get(name):
                self._encoder.write_value(sides[field.feature.side], field, value)
                if field.feature.kind is Kind.MULTI:
                    yield None
        for name, column in columns.items():
            if field := self._fields.get(name):
                yield from self._write_column(sides, field, column, size)
        rows = Rows(*sides.values())
        own = [values for name, values in columns.items() if name in self._describing]
        sent = not self._of_items.isdisjoint(context) or not self._of_items.isdisjoint(columns)
        as_tabled = self.catalog is not None and found.live is None and not (sent or query.stored)
        unknown_ids = _unknown_ids(query.ids, found.slots, own)
        yield Assembled(rows, found.slots, found.live, unknown_ids, as_tabled)

    def _renamed(self, named: Mapping[str, _T]) -> Mapping[str, _T]:
        if self._exact.issuperset(named):
            return named
        renamed = {self.canonical(name): value for name, value in named.items()}
        if len(renamed) < len(named):
            ((twice, _),) = Counter(map(self.canonical, named)).most_common(1)
            raise RequestError(f"{quoted(twice)} is sent under two spellings; use one")
        return renamed

    def _stored_field(self, name: str) -> Field | None:
        return self._fields.get(name) or self._fields.get(self._own.get(fold(name), ""))

    def _write_column(
        self, sides: dict[Side, Codes], field: Field, values: Sequence[object], size: int
    ) -> Iterator[None]:
        side = field.feature.side
        if len(sides[side]) != size:
            sides[side] = sides[side].repeat(size, 0)
        step = max(1, size)
        if field.feature.kind is Kind.MULTI:
            step = math.ceil(step / (1 + sum(map(length_hint, values)) // _PIECE))
        for start in range(0, size, step):
            piece = slice(start, start + step)
            self._encoder.write_column(sides[side][piece], field, values[piece])
            yield None

    def _find_items(self, ids: Sequence[Id], own: Sequence[object] | None) -> Found:
        if self.catalog is None:
            slots = np.full(len(ids), UNKNOWN, np.int32)
            return Found(slots, self._encoder.blank(Side.ITEM, len(ids)), None)
        if own is None:
            return self.catalog.find(ids)
        try:
            return self.catalog.find(
                [a if b is UNSET else b for a, b in zip(ids, own, strict=True)]
            )
        except BadValueError as error:
            raise BadValueError(f"{self._spec.item_id}: {error}") from None

    def _user_codes(self, context: Mapping[str, object], own: Sequence[object] | None) -> Codes:
        if self._users is None:
            return self._encoder.blank(Side.USER, 1)
        shared = context.get(self._spec.user_id or "")
        try:
            if own is None:
                row = self._users.ids.code(shared, id_token)
                return self._users.codes[row : row + 1].copy()
            ids = [shared if value is UNSET else value for value in own]
            return self._users.codes.take(self._users.ids.codes(ids, id_token), 0)
        except BadValueError as error:
            raise BadValueError(f"{self._spec.user_id}: {error}") from None


def _unknown_ids(ids: Sequence[Id], slots: Codes, features: list[Sequence[object]]) -> list[Id]:
    places = (slots < FIRST_KNOWN).nonzero()[0].tolist()
    for column in features:
        places = [place for place in places if column[place] is UNSET or column[place] is None]
    return list(dict.fromkeys([ids[place] for place in places]))
