"""What the names in one request's formula, rules and `return` stand for."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
from msgspec import UNSET

from widerank.features.contract import Array
from widerank.features.spec import fold
from widerank.ranking.assembler import Assembled
from widerank.ranking.columns import SEVERAL, Converter, Form, Use
from widerank.ranking.engine import Engine
from widerank.ranking.item_columns import value_in
from widerank.ranking.query import Query
from widerank.ranking.raw_values import Sent, forbidden

_T = TypeVar("_T")

_MOST_SUGGESTED = 200


class NamedValues:
    """A name is `id`, one that any request may carry, one that this request carries, or a derived
    value, in that order. Any other is refused."""

    def __init__(self, engine: Engine, query: Query, needed: Mapping[Use, bool]) -> None:
        """`needed` says for each name whether it may be read from what is stored about users."""
        self._engine, self._query, self._needed = engine, query, needed
        self._names = names = engine.assembler.names
        self._only_sent: set[str] = set()
        """Folded names that only the formula and the rules know."""
        if others := [use for use in needed if use.name != "id" and not names.get(use.name)]:
            sent = {fold(name): name for name in chain(query.context, query.columns)}
            self._only_sent = sent.keys() & {fold(use.name) for use in others}
            for use in others if query.ids else ():
                if fold(use.name) not in sent and fold(use.name) not in engine.scope.derived:
                    known = ["id", *names.exact, *islice(sent.values(), _MOST_SUGGESTED)]
                    remedy = "If requests supply it, send it, if only as null in the context"
                    raise engine.scope.unknown(use, known, remedy)

    def for_the_model(self) -> Query:
        """The query without the names that the assembler would refuse."""
        query = self._query
        if not self._only_sent:
            return query
        context, columns = self._known(query.context), self._known(query.columns)
        return replace(query, context=context, columns=columns)

    def read(self, assembled: Assembled) -> Generator[None, None, dict[Use, Array]]:
        """Yields between the pieces of the work."""
        sent = self._names.known(self._query.context), self._names.known(self._query.columns)
        values = {}
        for use, allowed in self._needed.items():
            values[use] = column = yield from self._column(use, allowed, *sent, assembled)
            if use.form is Form.KEY and np.count_nonzero(column == SEVERAL):
                tokens = use.as_tokens()
                values[tokens] = yield from self._column(tokens, allowed, *sent, assembled)
            yield
        return values

    def _known(self, named: Mapping[str, _T]) -> dict[str, _T]:
        return {name: value for name, value in named.items() if fold(name) not in self._only_sent}

    def _column(
        self,
        use: Use,
        allowed: bool,
        context: Mapping[str, object],
        columns: Mapping[str, Any],
        assembled: Assembled,
    ) -> Generator[None, None, Array]:
        query, raw, spec = self._query, self._engine.raw_values, self._engine.version.encoder.spec
        name = self._names.get(use.name)
        if name is not None and name not in (spec.item_id, spec.user_id):
            sent = Sent(context.get(name, UNSET), columns.get(name))
            return (yield from raw.read(Use(name, use.form), sent, query, assembled, allowed))
        if name is not None and name == spec.user_id:
            sent = Sent(context.get(name, UNSET), columns.get(name))
        elif name in columns:
            pairs = zip(query.ids, columns[name or ""], strict=True)
            sent = Sent(column=[key if item is UNSET else item for key, item in pairs])
        elif name is not None or use.name == "id":
            sent = Sent(column=query.ids)
        elif fold(use.name) in self._only_sent:
            column: Any = value_in(query.columns, use.name)
            sent = Sent(value_in(query.context, use.name), None if column is UNSET else column)
        elif allowed:
            derived = self._engine.scope.derived[fold(use.name)](assembled)
            if use.form is Form.NUMBER:
                return derived.astype(np.float64)
            return Converter(use.form, None).sent(derived.tolist())
        else:
            raise forbidden(use.name)
        return (yield from raw.sent_only(use, sent, len(query.ids)))
