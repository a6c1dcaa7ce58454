"""A request that works, and rules that fit the version, for the console to start from."""

from itertools import islice

import msgspec

from widerank.features.spec import Kind, Side
from widerank.repository.policy import Rule
from widerank.repository.version import Version

_LISTED_USERS = 200
_CANDIDATES = 12
_TOP_K = 5


class Example(msgspec.Struct):
    request: dict[str, object]
    user_id: str | None
    """The name under which a context gives its user."""
    users: list[str]
    rules: list[Rule]


def example_for(version: Version, model_name: str) -> Example:
    """`model_name` is empty if the model was given none."""
    spec, users = version.encoder.spec, _first_ids(version, Side.USER, _LISTED_USERS)
    context: dict[str, object] = {spec.user_id: users[0]} if spec.user_id and users else {}
    for feature in spec.features:
        if not spec.id_column(feature.side) and feature.side is not version.encoder.varying_side:
            context[feature.name] = _value(version, feature.name, 0)
    request: dict[str, object] = {"model": model_name} if model_name else {}
    request |= {"context": context, "candidates": _candidates(version), "top_k": _TOP_K}
    return Example(request, spec.user_id, users, _rules(version))


def _first_ids(version: Version, side: Side, count: int) -> list[str]:
    table = version.tables.get(side)
    return list(islice(table.ids.tokens, count)) if table else []


def _value(version: Version, name: str, choice: int) -> object:
    return version.encoder.fields[name].codec.example(choice)


def _candidates(version: Version) -> list[object]:
    spec = version.encoder.spec
    if spec.item_id:
        return list(_first_ids(version, Side.ITEM, _CANDIDATES))
    names = [feature.name for feature in spec.on(version.encoder.varying_side)]
    return [
        {name: _value(version, name, row) for name in names} | {"id": f"row-{row + 1}"}
        for row in range(3)
    ]


def _rules(version: Version) -> list[Rule]:
    """One of each kind that the items' features allow."""
    spec = version.encoder.spec
    features = [feature for feature in spec.on(Side.ITEM) if feature.name != spec.item_id]
    numbers = [feature for feature in features if feature.kind is Kind.NUMBER and feature.edges]
    groups = [feature.name for feature in features if feature.kind in (Kind.CATEGORY, Kind.MULTI)]
    rules = []
    if numbers:
        name, edges = numbers[0].name, numbers[0].edges
        rules.append(Rule(filter=f"{_in_formula(name)} < {edges[len(edges) // 2]:g}"))
    if groups:
        rules += [Rule(cap=groups[0], most=1), Rule(spread=groups[0], gap=2), Rule(diversify=0.5)]
    ids = _first_ids(version, Side.ITEM, _CANDIDATES)
    return [*rules, Rule(pin=ids[-1] if ids else "row-3", at=0)]


def _in_formula(name: str) -> str:
    return name if name.isidentifier() else "`" + name.replace("`", "``") + "`"
