"""A request, as the engine takes it: candidates in columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter, length_hint
from typing import Any, Self

from msgspec import UNSET

from widerank.errors import RequestError, quoted
from widerank.features.spec import fold
from widerank.features.values import EXACT_FLOATS
from widerank.repository.policy import Policy, Rule

Id = str | int
Candidates = Sequence[Id | Mapping[str, Any]] | Mapping[str, Sequence[Any]]
"""Ids, objects with an `id` and features of their own, or the same as columns."""

MAX_CELLS = 2_500_000
MAX_ID = 1024


@dataclass(slots=True)
class Options:
    """A request's own formula, rules and `return`."""

    score: str | None = None
    rules: tuple[Rule, ...] | None = None
    returned: tuple[str, ...] = ()
    may_read_users: bool = False
    """Whether they may name what is stored about users. A score or a filter would reveal it."""


@dataclass(slots=True)
class Query:
    ids: Sequence[Id]
    context: Mapping[str, object]
    columns: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """A value for each candidate, or `msgspec.UNSET` where it has none of its own."""
    top_k: int | None = None
    stored: Mapping[str, object] = field(default_factory=dict)
    """The user's live features: they give way to the context, and beat the version's table."""
    stale: bool = False
    """Whether any live value may be out of date."""
    options: Options | None = None
    policy: Policy | None = None

    @classmethod
    def of(
        cls,
        context: Mapping[str, object],
        candidates: Candidates,
        top_k: int | None = None,
        item_id: str | None = None,
    ) -> Self:
        """A candidate with no `id` may give it as `item_id`, the name that the log had."""
        if top_k is not None and top_k < 1:
            raise RequestError(f"top_k is {top_k}; send 1 or more, or leave it out for all")
        columns: dict[str, Sequence[Any]]
        if isinstance(candidates, Mapping):
            columns = _checked(candidates, item_id)
        elif not isinstance(candidates, list | tuple):
            kind = type(candidates).__name__
            raise RequestError(f"candidates is a {kind}; send a list, or a dict of columns")
        elif set(map(type, candidates)) <= {str, int}:
            ids: Sequence[Any] = candidates
            return cls(ids, context, {}, top_k)
        elif set(map(type, candidates)) <= {str, int, float}:
            columns = {"id": candidates}
        else:
            columns = _transposed(candidates)
        ids = columns.pop("id")
        if not set(map(type, ids)) <= {str, int} or max(map(length_hint, ids), default=0) > MAX_ID:
            if name := _spelling(item_id, columns):
                pairs = zip(ids, columns[name], strict=True)
                ids = [item if key is UNSET else key for key, item in pairs]
            ids = list(map(without_float, ids))
            _require_ids(ids)
        return cls(ids, context, columns, top_k)


def without_float(value: object) -> object:
    """`101.0` is the id 101, as long as the float is exact."""
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOATS:
        return int(value)
    return value


def _require_ids(ids: Sequence[object]) -> None:
    for place, value in enumerate(ids):
        if value is UNSET:
            raise RequestError(f'candidates[{place}] has no "id"; give it a string or an integer')
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise RequestError(
                f"candidates[{place}] has the id {quoted(value)}; use a string or an integer"
            )
        if length_hint(value) > MAX_ID:
            raise RequestError(f"candidates[{place}] has an id of over {MAX_ID} characters")


def _spelling(name: str | None, columns: Mapping[str, object]) -> str | None:
    return next((key for key in columns if fold(key) == fold(name)), None) if name else None


def _checked(columns: Mapping[str, Sequence[Any]], item_id: str | None) -> dict[str, Sequence[Any]]:
    if "id" not in columns and (name := _spelling(item_id, columns)):
        columns = {**columns, "id": columns[name]}
    if "id" not in columns:
        raise RequestError('candidates has no "id" column; add one, or send a list of candidates')
    for name in ("id", *columns):
        if not isinstance(columns[name], list | tuple):
            raise RequestError(f"candidates column {quoted(name)} is not a list; send it as one")
        if len(columns[name]) != len(columns["id"]):
            raise RequestError(
                f"candidates column {quoted(name)} has {len(columns[name])} values for "
                f"{len(columns['id'])} ids; send one for each, with null where it is missing"
            )
    return dict(columns)


def _transposed(candidates: Sequence[Any]) -> dict[str, Sequence[Any]]:
    objects = candidates
    if set(map(type, candidates)) != {dict}:
        objects = [row if isinstance(row, Mapping) else {"id": row} for row in candidates]
    names = list(objects[0])
    if len(names) > 1 and "id" in names and set(map(len, objects)) == {len(names)}:
        try:
            return dict(
                zip(names, zip(*map(itemgetter(*names), objects), strict=True), strict=True)
            )
        except KeyError:
            pass  # As many names in each, but not the same ones.
    every = dict.fromkeys(chain(["id"], chain.from_iterable(objects)))
    if len(every) * len(objects) > MAX_CELLS:
        raise RequestError(
            f"{len(objects):,} candidates with {len(every):,} feature names among them are over "
            f"the limit of {MAX_CELLS:,} values; send fewer"
        )
    return {name: [row.get(name, UNSET) for row in objects] for name in every}
