"""Formulas and filters, as functions of whole columns. docs/rules.md gives their meaning."""

import ast
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widerank.errors import RequestError, quoted
from widerank.features.contract import Array
from widerank.features.kinds.date import iso, iso_seconds
from widerank.features.values import token
from widerank.ranking.columns import NO_KEY, SEVERAL, Columns, Form, Use, key_of
from widerank.ranking.syntax import Constant, Name, parse

LARGEST_SCORE = 1e38
"""It fits a client's float32."""

_Step = Callable[[Columns], Any]
"""Gives an array or a numpy scalar."""

_ARITHMETIC: dict[type, np.ufunc] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}
_ORDERS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_OF_ONE: dict[str, Callable[[Any], Any]] = {
    "log": lambda value: np.log(np.maximum(value, sys.float_info.min)),
    "exp": np.exp,
    "abs": np.abs,
}
_OF_SEVERAL: dict[str, Callable[[Any, Any], Any]] = {
    "min": np.minimum,
    "max": np.maximum,
    "coalesce": lambda first, second: np.where(np.isnan(first), second, first),
}


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    uses: tuple[Use, ...]
    _step: _Step

    def numbers(self, columns: Columns, size: int) -> NDArray[np.float64]:
        """A formula's value for each candidate, which is always finite."""
        values = self._evaluate(columns, size)
        if not np.abs(values).max(initial=0) <= LARGEST_SCORE:
            values = np.nan_to_num(values).clip(-LARGEST_SCORE, LARGEST_SCORE)
        return values

    def holds(self, columns: Columns, size: int) -> NDArray[np.bool_]:
        """Whether each candidate passes a filter."""
        return self._evaluate(columns, size)

    def _evaluate(self, columns: Columns, size: int) -> Array:
        with np.errstate(all="ignore"):
            values: Array = self._step(columns)
        return values if values.shape == (size,) else np.broadcast_to(values, size).copy()


@lru_cache(256)
def parse_formula(text: str) -> Expression:
    return _compiled("score", text, lambda compiler: compiler.number(compiler.root, fill=True))


@lru_cache(256)
def parse_filter(text: str) -> Expression:
    return _compiled("filter", text, lambda compiler: compiler.condition(compiler.root))


def parse_conditions(text: str) -> list[Expression]:
    """The parts of a filter that `and` joins. Each has the whole filter's text."""

    def parts(node: ast.expr) -> list[Expression]:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [part for operand in node.values for part in parts(operand)]
        return [_compiled("filter", text, lambda compiler: compiler.condition(node))]

    return parts(parse(text).root)


def _compiled(role: str, text: str, compile_root: Callable[["_Compiler"], _Step]) -> Expression:
    try:
        compiler = _Compiler(text)
        step = compile_root(compiler)
    except RequestError as error:
        raise RequestError(f"{role} {quoted(text)}: {error}") from None
    return Expression(text, tuple(compiler.uses), step)


class _Compiler:
    """Turns each node of a tree into a step, and refuses any node that it does not know."""

    def __init__(self, text: str) -> None:
        self.root, self._atoms = parse(text)
        self.uses: dict[Use, None] = {}

    def number(self, node: ast.expr, fill: bool) -> _Step:
        """A missing number is NaN, or 0 with `fill`."""
        match node:
            case ast.Name():
                return self._atom_as_number(self._atoms[node.id], fill)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.number(operand, fill)
            case ast.UnaryOp(ast.USub(), operand):
                return _applied(np.negative, self.number(operand, fill))
            case ast.BinOp(left, operator, right):
                first, second = self.number(left, fill), self.number(right, fill)
                if ufunc := _ARITHMETIC.get(type(operator)):
                    return _combined(ufunc, first, second)
                may_fail = _divided if isinstance(operator, ast.Div) else _raised
                return _filled(_combined(may_fail, first, second), fill)
            case ast.Call(function, arguments, []) if name := self._name(function):
                return self._call(name.text, arguments, fill)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp():
                return _applied(lambda truths: truths.astype(np.float64), self.condition(node))
        raise RequestError("a list can only follow `in`, and only a function takes arguments")

    def condition(self, node: ast.expr) -> _Step:
        match node:
            case ast.BoolOp(operator, operands):
                join = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                return _combined(join, *map(self.condition, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return _applied(np.logical_not, self.condition(operand))
            case ast.Compare(left, operators, others):
                # The middle of a chain is evaluated twice, so nesting would double the work.
                if any(map(_has_comparison, others[:-1])):
                    raise RequestError("a chain of comparisons has another inside it; use `and`")
                pairs = zip(operators, pairwise([left, *others]), strict=True)
                steps = [self._comparison(operator, *pair) for operator, pair in pairs]
                return _combined(np.logical_and, *steps)
        return _applied(lambda value: np.abs(value) > 0, self.number(node, fill=False))

    def _atom_as_number(self, atom: Name | Constant, fill: bool) -> _Step:
        if isinstance(atom, Name):
            return _filled(self._column(atom, Form.NUMBER), fill)
        if isinstance(atom, str) and (seconds := iso_seconds(atom)) is not None:
            atom = seconds
        if atom is None or isinstance(atom, str):
            shown = "null" if atom is None else quoted(atom)
            raise RequestError(
                f"{shown} is no number, nor a date such as '2025-01-31'; write a number without "
                "quotes, and compare text by == or in"
            )
        constant = np.float64(atom)
        return lambda columns: constant

    def _call(self, name: str, arguments: list[ast.expr], fill: bool) -> _Step:
        if name in _OF_ONE and len(arguments) == 1:
            return _applied(_OF_ONE[name], self.number(arguments[0], fill))
        if name in _OF_SEVERAL and len(arguments) > 1:
            steps = [self.number(node, fill and name != "coalesce") for node in arguments]
            return _filled(_combined(_OF_SEVERAL[name], *steps), fill and name == "coalesce")
        if name in _OF_ONE or name in _OF_SEVERAL:
            wanted = "one value" if name in _OF_ONE else "two or more values"
            raise RequestError(f"{name} takes {wanted}, not {len(arguments)}")
        raise RequestError(
            f"{quoted(name)} is no function; there are {', '.join([*_OF_ONE, *_OF_SEVERAL])}, "
            "and ** for a power or a root"
        )

    def _comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> _Step:
        if order := _ORDERS.get(type(operator)):
            return _combined(order, self.number(left, False), self.number(right, False))
        if isinstance(operator, ast.In | ast.NotIn):
            equal = self._membership(left, right)
        else:
            equal = self._equality(left, right)
        negated = isinstance(operator, ast.NotEq | ast.NotIn)
        return _applied(np.logical_not, equal) if negated else equal

    def _membership(self, left: ast.expr, right: ast.expr) -> _Step:
        if not isinstance(right, ast.List | ast.Tuple):
            return self._equality(left, right)
        name, options = self._name(left), list(map(self._category, right.elts))
        if name is None or None in options:
            raise RequestError("`in` takes a name, and a list of strings or numbers")
        return self._is_any(name, frozenset(filter(None, options)))

    def _equality(self, left: ast.expr, right: ast.expr) -> _Step:
        """A name equals a constant or another name as a category, so that long ids stay exact."""
        if self._name(left) is None:
            left, right = right, left
        if name := self._name(left):
            if other := self._name(right):
                steps = self._column(name, Form.TOKENS), self._column(other, Form.TOKENS)
                return _combined(_overlap, *steps)
            if (category := self._category(right)) is not None:
                return self._is_any(name, frozenset([category]))
            if isinstance(right, ast.Name) and self._atoms[right.id] is None:
                return _applied(lambda keys: keys == NO_KEY, self._column(name, Form.KEY))
        return _combined(np.equal, self.number(left, False), self.number(right, False))

    def _is_any(self, name: Name, wanted: frozenset[str]) -> _Step:
        keys, as_tokens = self._column(name, Form.KEY), Use(name.text, Form.TOKENS)
        wanted = wanted.union(*map(_date_spellings, wanted))
        # SEVERAL matches nothing here, since a column that has it is compared by its tokens.
        options = np.sort([*map(key_of, wanted)] or [SEVERAL])

        def step(columns: Columns) -> Any:
            if as_tokens in columns:
                return _has_any(wanted, columns[as_tokens])
            found = keys(columns)
            if len(options) == 1:
                return found == options[0]
            return found == options.take(options.searchsorted(found), mode="clip")

        return step

    def _name(self, node: ast.expr) -> Name | None:
        atom = self._atoms[node.id] if isinstance(node, ast.Name) else None
        return atom if isinstance(atom, Name) else None

    def _category(self, node: ast.expr) -> str | None:
        """The token of a string or a number, and None for any other node."""
        match node:
            case ast.Name(key) if type(atom := self._atoms[key]) in (str, int, float):
                return token(atom) or ""
            case ast.UnaryOp(ast.USub(), ast.Name(key)) if type(self._atoms[key]) in (int, float):
                return token(0 - self._atoms[key])  # type: ignore[operator]
        return None

    def _column(self, name: Name, form: Form) -> _Step:
        use = Use(name.text, form)
        self.uses[use] = None
        return lambda columns: columns[use]


def _date_spellings(text: str) -> list[str]:
    """If `text` is a date, the other ways in which a table or a request writes that instant."""
    if (seconds := iso_seconds(text)) is not None:
        with suppress(OverflowError):
            stored = iso(seconds)
            return [stored, stored.removesuffix("T00:00:00Z"), str(int(seconds))]
    return []


def _has_comparison(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Compare) for part in ast.walk(node))


def _applied(function: Callable[[Any], Any], step: _Step) -> _Step:
    return lambda columns: function(step(columns))


def _combined(function: Callable[[Any, Any], Any], *steps: _Step) -> _Step:
    return lambda columns: reduce(function, [step(columns) for step in steps])


def _filled(step: _Step, fill: bool) -> _Step:
    return _applied(_without_missing, step) if fill else step


def _without_missing(values: Any) -> Any:
    missing = np.isnan(values)
    return np.where(missing, 0, values) if np.count_nonzero(missing) else values


def _divided(above: Any, below: Any) -> Any:
    return np.where(below == 0, math.nan, above / below)


def _raised(base: Any, exponent: Any) -> Any:
    undefined = np.isnan(base) | np.isnan(exponent) | ((base == 0) & (exponent < 0))
    return np.where(undefined, math.nan, np.power(base, exponent))


def _has_any(wanted: frozenset[str], rows: Array) -> Array:
    return ~np.fromiter(map(wanted.isdisjoint, rows.tolist()), bool, len(rows))


def _overlap(left: Array, right: Array) -> Array:
    if len(right) == 1:
        left, right = right, left
    if len(left) == 1:
        return _has_any(frozenset(left[0]), right)
    return ~np.fromiter(map(set.isdisjoint, map(set, left), right), bool, len(right))
