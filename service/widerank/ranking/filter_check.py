"""Tries a new policy's filters on the items that a version stores, to catch a misspelt value."""

import ast
import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.contract import Array
from widerank.features.spec import FIRST_KNOWN, Codes, Side, fold
from widerank.features.table import Table
from widerank.features.values import token
from widerank.ranking.columns import SEVERAL, Converter, Form, Use
from widerank.ranking.formula import Expression, parse_conditions
from widerank.ranking.item_columns import ItemColumn
from widerank.ranking.syntax import Name, parse
from widerank.repository.policy import Policy
from widerank.repository.version import Version
from widerank.steps import run_to_end

_ITEMS_AT_ONCE = 4096
_MOST_COMPARED = 20_000  # Of a column's most common values, in search of a near one.
_MOST_LISTED = 5


def check_filters(version: Version, policy: Policy) -> None:
    """Raises `InputError` if no stored item passes the filters, or if they have a stored value in
    the wrong case. A condition is not tried if any of its values may come from elsewhere."""
    table = version.tables.get(Side.ITEM)
    if table is None:
        return
    items = _StoredItems(version, table, policy.inputs)
    texts = [rule.filter for rule in policy.rules if rule.filter is not None]
    tried: list[Expression] = []
    for text in texts:
        subject = f"the filter {quoted(text, 200)}"
        for condition in parse_conditions(text):
            if all(items.has_column(use.name) for use in condition.uses):
                if not items.any_passes([condition]):
                    cause = _cause(items, condition)
                    raise _refusal(f"no stored item passes {subject}{cause}", [condition])
                tried.append(condition)
        for name, value in _absent_values(items, text):
            if stored := _in_other_case(value, items.distinct(name)):
                cause = f"no stored item has {name} {quoted(value)}; did you mean {quoted(stored)}?"
                raise InputError(f"{subject}: {cause} {_way_through([name])}")
    if len(tried) > 1 and not items.any_passes(tried):
        raise _refusal("no stored item passes all the filters' conditions together.", tried)


class _StoredItems:
    """The columns of a version's item table, read as the rules read them."""

    def __init__(self, version: Version, table: Table, inputs: Iterable[str]) -> None:
        spec = version.manifest.spec
        self._table = table
        # Candidates' ids come from requests, and an age depends on the request's time.
        self._features = {
            feature.name: feature
            for feature in spec.on(Side.ITEM)
            if feature.name != spec.item_id and not feature.unit
        }
        supplied = {"id", *map(fold, inputs)}
        names = (*spec.extras, *self._features)
        self._names = {fold(name): name for name in names if fold(name) not in supplied}
        self._columns: dict[Use, ItemColumn] = {}
        self._distinct: dict[str, list[str]] = {}

    def has_column(self, name: str) -> bool:
        """False too if no item has a value, since it must then come from somewhere else."""
        return fold(name) in self._names and any(True for _ in self.values(name))

    def values(self, name: str) -> Iterator[str]:
        for slots in self._chunks():
            for categories in self._read(Use(name, Form.TOKENS), slots):
                yield from categories

    def distinct(self, name: str) -> list[str]:
        """The most common first."""
        if name not in self._distinct:
            self._distinct[name] = [value for value, _ in Counter(self.values(name)).most_common()]
        return self._distinct[name]

    def any_passes(self, conditions: Sequence[Expression]) -> bool:
        uses = {use for condition in conditions for use in condition.uses}
        for slots in self._chunks():
            columns = {use: self._read(use, slots) for use in uses}
            for use in uses:
                if use.form is Form.KEY and SEVERAL in columns[use]:
                    columns[use.as_tokens()] = self._read(use.as_tokens(), slots)
            holds = [condition.holds(columns, len(slots)) for condition in conditions]
            if np.all(holds, 0).any():
                return True
        return False

    def _chunks(self) -> Iterator[Codes]:
        size = self._table.ids.size
        for start in range(FIRST_KNOWN, size, _ITEMS_AT_ONCE):
            yield np.arange(start, min(size, start + _ITEMS_AT_ONCE), dtype=np.int32)

    def _read(self, use: Use, slots: Codes) -> Array:
        if use not in self._columns:
            name = self._names[fold(use.name)]
            feature = self._features.get(name)
            converter = Converter(use.form, feature)
            self._columns[use] = ItemColumn(self._table, name, feature is None, converter)
        return run_to_end(self._columns[use].read(slots, None)).values


def _absent_values(items: _StoredItems, text: str) -> Iterator[tuple[str, str]]:
    """Each stored column that a filter compares with a string which no item has, and the string."""
    root, atoms = parse(text)
    for comparison in ast.walk(root):
        if isinstance(comparison, ast.Compare):
            parts = [atoms[node.id] for node in ast.walk(comparison) if isinstance(node, ast.Name)]
            names = [part.text for part in parts if isinstance(part, Name)]
            is_order = isinstance(comparison.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
            if len(names) == 1 and not is_order and items.has_column(names[0]):
                absent = {token(part) or "": None for part in parts if isinstance(part, str)}
                for value in items.values(names[0]):
                    if not absent:
                        break
                    absent.pop(value, None)
                yield from ((names[0], value) for value in absent)


def _in_other_case(value: str, stored: list[str]) -> str | None:
    folded = value.casefold()
    return next((other for other in stored if other.casefold() == folded), None)


def _nearest(value: str, stored: list[str]) -> str | None:
    common = {other.casefold(): other for other in stored[:_MOST_COMPARED]}
    near = difflib.get_close_matches(value.casefold(), common, 1)
    return _in_other_case(value, stored) or (common[near[0]] if near else None)


def _cause(items: _StoredItems, condition: Expression) -> str:
    """The end of a sentence about a condition that no item passes."""
    names = [use.name for use in condition.uses]
    for name, value in _absent_values(items, condition.text):
        if name in names and (stored := _nearest(value, items.distinct(name))):
            return f": none has {name} {quoted(value)}; did you mean {quoted(stored)}?"
    if not names:
        return "."
    common = map(quoted, items.distinct(names[0])[:_MOST_LISTED])
    return f": the most common values of {names[0]} are {', '.join(common)}."


def _refusal(problem: str, conditions: Sequence[Expression]) -> InputError:
    names = [use.name for condition in conditions for use in condition.uses]
    return InputError(f"{problem} {_way_through(names) if names else 'Correct it, or remove it'}")


def _way_through(names: Iterable[str]) -> str:
    listed = " or ".join(map(quoted, dict.fromkeys(names)))
    return f"If requests or Redis supply other values, list {listed} in the policy's `inputs`"
