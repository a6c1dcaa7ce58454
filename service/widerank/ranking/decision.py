"""One request's formula, rules and `return`: what is done with the model's predictions."""

from collections.abc import Generator, Iterator
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank.features.values import id_token
from widerank.ranking.answer import Item
from widerank.ranking.arrange import Arranged, arrange
from widerank.ranking.assembler import Assembled
from widerank.ranking.columns import Use
from widerank.ranking.diversity import Diversity
from widerank.ranking.engine import Engine
from widerank.ranking.formula import parse_formula
from widerank.ranking.heads import Predictions
from widerank.ranking.named_values import NamedValues
from widerank.ranking.order import Places
from widerank.ranking.query import Options, Query
from widerank.ranking.raw_values import check_list_sizes
from widerank.ranking.rules import Pin, parse_rules
from widerank.repository.policy import Policy

_NO_OPTIONS, _NO_POLICY = Options(), Policy()


@lru_cache(64)
def _row_type(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """None unless the names can all be a struct's fields."""
    usable = all(name.isidentifier() and not name.startswith("_") for name in names)
    return msgspec.defstruct("Row", names, gc=False) if usable else None


def _as_dicts(names: tuple[str, ...], rows: Array) -> Iterator[dict[str, float]]:
    if row_type := _row_type(names):  # Twice as fast.
        return map(msgspec.structs.asdict, map(row_type, *rows.T.tolist()))
    return map(dict, map(zip, repeat(names), rows.tolist()))


class Decision:
    """A request's own formula replaces the policy's, which replaces the version's. A request's
    own rules replace the policy's, except that the policy's filters always hold.

    Raises `RequestError` for any that cannot be used.
    """

    def __init__(self, engine: Engine, query: Query) -> None:
        self._engine, self._query, self._size = engine, query, len(query.ids)
        options, policy = query.options or _NO_OPTIONS, query.policy or _NO_POLICY
        scope = engine.scope
        texts = (options.score, policy.score, engine.version.manifest.score)
        text = next((text for text in texts if text is not None), None)
        self.formula = None if text is None else parse_formula(text)
        self.rules = parse_rules(policy.rules if options.rules is None else options.rules)
        self._filters, of_kept_filters = self.rules.filters, []
        if options.rules is not None and policy.rules:
            kept = parse_rules(policy.filters())
            self._filters, of_kept_filters = kept.filters + self._filters, scope.of_rules(kept)
        self._heads, of_formula = scope.of_formula(self.formula) if self.formula else ({}, [])
        self._returned = scope.of_return(options.returned)
        needed: dict[Use, bool] = {}
        # The policy and the version are the operator's, so they may read users' stored features.
        for uses, allowed in (
            (of_formula, options.may_read_users or options.score is None),
            (scope.of_rules(self.rules), options.may_read_users or options.rules is None),
            (of_kept_filters, True),
            (self._returned, options.may_read_users),
        ):
            for use in uses:
                needed[use] = allowed and needed.get(use, True)
        self.values = NamedValues(engine, query, needed)
        self._columns: dict[Use, Array] = {}
        self._pinned: dict[Pin, int] = {}

    def kept(self, assembled: Assembled) -> Generator[None, None, Places | None]:
        """The candidates that pass the filters, pinned ones first; None for all, as sent.

        It reads the raw values too, so it comes before the other methods.
        """
        rules, size = self.rules, self._size
        if not size:
            return None
        self._columns = yield from self.values.read(assembled)
        if not (self._filters or rules.pins):
            return None
        passes = None
        for condition in self._filters:
            holds = condition.holds(self._columns, size)
            passes = holds if passes is None else passes & holds
            yield
        places = np.arange(size) if passes is None else passes.nonzero()[0]
        if not rules.pins:
            return places if len(places) < size else None
        backwards = places[::-1].tolist()  # So that the first of two with one id is pinned.
        ids = map(id_token, map(self._query.ids.__getitem__, backwards))
        by_id = dict(zip(ids, backwards, strict=True))
        self._pinned = {pin: by_id[pin.id] for pin in rules.pins if pin.id in by_id}
        return np.append(np.fromiter(self._pinned.values(), np.intp), self._unpinned(places))

    @property
    def pinned(self) -> int:
        """How many candidates are pinned."""
        return len(self._pinned)

    def scores(self, predicted: Predictions) -> NDArray[np.float64]:
        """Each candidate's score; NaN where its predictions are."""
        if self.formula is None or not self._size:
            return predicted[:, 0]
        heads = {use: predicted[:, place] for use, place in self._heads.items()}
        scores = self.formula.numbers(self._columns | heads, self._size)
        return np.where(np.isnan(predicted[:, 0]), np.nan, scores)

    def arranged(self, order: Places, scores: NDArray[np.float64]) -> Arranged:
        """The list to return, from the kept candidates in the order of their scores."""
        rules, top_k = self.rules, self._query.top_k
        if not rules.reorders or not len(order):
            return Arranged(order[:top_k], tuple(pin.written for pin in rules.pins))
        columns = {use: self._for_all(use) for use in rules.grouped_by()}
        length, order = min(len(order), top_k or len(order)), self._unpinned(order)
        diversity = None
        if rules.diversify:
            by = list(map(self._for_all, self._engine.scope.similar_by(rules)))
            diversity = Diversity(rules.diversify.weight, order, scores, by)
        return arrange(rules, order, columns, self._pinned, length, diversity)

    def items(
        self, order: Places, scores: NDArray[np.float64], predicted: Predictions
    ) -> list[Item]:
        contract, shown = self._engine.version.manifest.contract, scores[order]
        ids = map(self._query.ids.__getitem__, order.tolist())
        by_head: Iterator[Any] = repeat(None)
        if self.formula or len(contract.heads) > 1:
            by_head = _as_dicts(contract.heads, predicted.take(order, 0))
        items = list(map(Item, ids, shown.tolist(), by_head))
        for position in np.isnan(shown).nonzero()[0].tolist():
            items[position].score = items[position].scores = None
        if self._returned and items:
            names = [use.name for use in self._returned]
            columns = (np.broadcast_to(self._columns[use], self._size) for use in self._returned)
            values = zip(*(column[order].tolist() for column in columns), strict=True)
            for item, row in zip(items, values, strict=True):
                # A list is copied, since the same one may be in a cache.
                copies = (value.copy() if type(value) is list else value for value in row)
                item.features = dict(zip(names, copies, strict=True))
        return items

    def _for_all(self, use: Use) -> Array:
        """A name's keys, or its tokens if it has lists, with an entry for each candidate."""
        column = self._columns.get(use.as_tokens(), self._columns[use])
        if len(column) == self._size:
            return column
        if column.dtype == object and len(column[0]) > 1:
            check_list_sizes(use.name, len(column[0]) * self._size)
        return column.repeat(self._size)

    def _unpinned(self, places: Places) -> Places:
        if not self._pinned:
            return places
        is_free = np.ones(self._size, np.bool_)
        is_free[list(self._pinned.values())] = False
        return places[is_free[places]]
