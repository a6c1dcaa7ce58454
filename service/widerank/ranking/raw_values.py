"""Finds each candidate's raw value of a name, in whichever layer wins."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from widerank.errors import ForbiddenError, RequestError, quoted
from widerank.features.contract import Array
from widerank.features.kinds.date import DateCodec
from widerank.features.names import Names
from widerank.features.precedence import Layer, lowest_first
from widerank.features.spec import Feature, Side
from widerank.features.values import BadValueError, id_token
from widerank.ranking.assembler import Assembled, Assembler
from widerank.ranking.columns import Converter, Form, Use
from widerank.ranking.item_columns import ItemColumn, value_in
from widerank.ranking.query import Query
from widerank.repository.version import Version

MOST_SENT_VALUES = 50_000
"""In the lists that a request sends under one name, if a rule reads them."""

_STEP = 1024  # Values converted between two yields.


class _Given(NamedTuple):
    values: Array
    where: NDArray[np.bool_] | None = None
    """The candidates that have a value in this layer, unless all do."""


class Sent(NamedTuple):
    """What a request has under one name."""

    shared: object = UNSET
    column: Sequence[object] | None = None


class RawValues:
    """For one version. Any number of threads may read at once."""

    def __init__(self, version: Version, assembler: Assembler) -> None:
        self._assembler = assembler
        self._features = {feature.name: feature for feature in version.manifest.spec.features}
        self._users, self._items = version.tables.get(Side.USER), version.tables.get(Side.ITEM)
        self._extras = Names(version.manifest.spec.extras)
        self._item_columns: dict[Use, ItemColumn] = {}

    def sent_only(self, use: Use, sent: Sent, size: int) -> Generator[None, None, Array]:
        """For a name under which nothing can be stored."""
        converter = Converter(use.form, self._features.get(use.name))
        layers = yield from _sent_layers(use, converter, sent, size)
        return _merged(converter, layers)

    def read(
        self, use: Use, sent: Sent, query: Query, assembled: Assembled, may_read_users: bool
    ) -> Generator[None, None, Array]:
        """`use` has a name as the assembler spells it."""
        feature = self._features.get(use.name)
        if feature and feature.unit and use.form is Form.NUMBER:
            raw = yield from self.read(
                Use(use.name, Form.RAW), sent, query, assembled, may_read_users
            )
            return (yield from _ages(feature, raw, assembled.as_of or 0))
        column = self._item_columns.get(use)
        converter, layers = column.converter if column else Converter(use.form, feature), {}
        if sent.shared is not UNSET or sent.column is not None:
            layers = yield from _sent_layers(use, converter, sent, len(query.ids))
            if any(given.where is None for given in layers.values()):
                return _merged(converter, layers)
        of_user = feature is not None and feature.side is Side.USER
        live_user: object = UNSET
        if query.stored and self._user_may_give(use.name):
            live_user = value_in(query.stored, use.name)
        if not may_read_users and (of_user or live_user is not UNSET):
            raise forbidden(use.name)
        if of_user or live_user is not UNSET:
            users = self._assembler.user_ids(query)
            if live_user is not UNSET:
                values = cast(Sequence[object], live_user) if len(users) > 1 else [live_user]
                layers[Layer.LIVE_USER] = _Given(converter.stored(values), _where_set(values))
            if of_user:
                layers[Layer.TABLE] = _Given((yield from self._tabled(use.name, converter, users)))
        if self._items:
            if column is None:
                extra = self._extras.get(use.name)
                column = ItemColumn(self._items, extra or use.name, extra is not None, converter)
                column = self._item_columns.setdefault(use, column)
            stored = yield from column.read(assembled.slots, assembled.live)
            if not layers:
                return stored.values
            layers.setdefault(Layer.TABLE, _Given(stored.values))
            if stored.is_live is not None:
                layers[Layer.LIVE_ITEM] = _Given(stored.values, stored.is_live)
        return _merged(converter, layers)

    def _user_may_give(self, name: str) -> bool:
        feature = self._features.get(name)
        return Layer.LIVE_USER.may_give(feature) if feature else not self._extras.get(name)

    def _tabled(
        self, name: str, converter: Converter, users: list[str | None]
    ) -> Generator[None, None, Array]:
        values: dict[str | None, object] = dict.fromkeys(users)
        if table := self._users:
            for user in values:
                values[user] = table.record(table.ids.code(user, id_token)).get(name)
                yield
        return converter.stored(list(map(values.get, users)))


def forbidden(name: str) -> ForbiddenError:
    return ForbiddenError(
        f"{quoted(name)} would be read from what is stored about the user, which needs an API "
        "key with the permission 'inspect', or WIDERANK_API_KEY; otherwise send the value in "
        "the request, or name it in a policy"
    )


def check_list_sizes(name: str, count: int) -> None:
    if count > MOST_SENT_VALUES:
        raise RequestError(
            f"{quoted(name)} gives the candidates over {MOST_SENT_VALUES:,} values in lists, "
            "which is too many for a rule; send fewer"
        )


def _sent_layers(
    use: Use, converter: Converter, sent: Sent, size: int
) -> Generator[None, None, dict[Layer, _Given]]:
    layers = {}
    try:
        if sent.shared is not UNSET:
            layers[Layer.CONTEXT] = _Given(converter.sent([sent.shared]))
        if (column := sent.column) is not None:
            if use.form is Form.TOKENS:
                shared = converter.listed([sent.shared]) * column.count(UNSET)
                check_list_sizes(use.name, shared + converter.listed(column))
            parts = []
            for start in range(0, size, _STEP):
                parts.append(converter.sent(column[start : start + _STEP]))
                yield
            layers[Layer.CANDIDATE] = _Given(np.concatenate(parts), _where_set(column))
    except BadValueError as error:
        raise RequestError(f"{quoted(use.name)}: {error}") from None
    return layers


def _ages(feature: Feature, raw: Array, now: float) -> Generator[None, None, Array]:
    """Tables keep the date that an age counts from, so its number cannot be cached."""
    ages = np.empty(len(raw))
    for start in range(0, len(raw), _STEP):
        part = slice(start, start + _STEP)
        ages[part] = [DateCodec.age(feature, value, now) for value in raw[part]]
        yield
    return ages


def _where_set(values: Sequence[object]) -> NDArray[np.bool_] | None:
    return np.array([value is not UNSET for value in values]) if UNSET in values else None


def _merged(converter: Converter, layers: Mapping[Layer, _Given]) -> Array:
    """The lowest layer needs no mask, since UNSET is converted to a missing value."""
    if not layers:
        return converter.sent([None])
    (_, (merged, _)), *higher = lowest_first(layers)
    for _, (values, where) in higher:
        merged = values if where is None else np.where(where, values, merged)
    return merged
