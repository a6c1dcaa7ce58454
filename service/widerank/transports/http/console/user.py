"""Whom a request is ranked for, and by what."""

from collections.abc import Mapping
from time import perf_counter
from typing import Literal

import msgspec

from widerank.features.precedence import Layer, merged
from widerank.features.spec import Side
from widerank.features.values import id_token
from widerank.ranking.engine import Engine
from widerank.ranking.query import Query
from widerank.repository.policy import Policy, Rule
from widerank.repository.version import Version
from widerank.serving.routes import Routes
from widerank.serving.service import Service

_STORE_SECONDS = 2
_SOURCES = {Layer.TABLE: "version", Layer.LIVE_USER: "Redis", Layer.CONTEXT: "request"}

Meaning = Literal["probability", "relative", "amount", "raw"]


class UserValue(msgspec.Struct):
    name: str
    value: object
    source: str


class RankedUser(msgspec.Struct):
    version: int
    """The one that this user is routed to. All the rest is of that version."""
    id: str | None
    stale: bool
    """Whether Redis's values may be out of date."""
    values: list[UserValue]
    names: list[str]
    """The id's and every feature's on the user's side. A candidate may send its own for any."""
    heads: list[tuple[str, Meaning]]
    score: str | None
    rules: tuple[Rule, ...]
    """The formula and the rules for a request that sends none of its own."""


async def ranked_user(
    service: Service, routes: Routes, context: Mapping[str, object]
) -> RankedUser:
    policy, query = routes.policy_for(context) or Policy(), Query([], context)
    with routes.version_for(context) as engine:
        store, version, spec = service.store, engine.version, engine.version.manifest.spec
        fresh = await store.supply(engine, query, perf_counter(), _STORE_SECONDS) if store else True
        user, table = engine.assembler.user_id(context), version.tables.get(Side.USER)
        tabled = table.record(table.ids.code(user, id_token)) if table else {}
        return RankedUser(
            version=engine.number,
            id=user,
            stale=not fresh,
            values=_values(engine, tabled, query),
            names=list(filter(None, {spec.user_id, *(f.name for f in spec.on(Side.USER))})),
            heads=[(head, _meaning(version, head)) for head in version.manifest.contract.heads],
            score=policy.score or version.manifest.score,
            rules=policy.rules,
        )


def _values(engine: Engine, tabled: Mapping[str, object], query: Query) -> list[UserValue]:
    """The value that the model gets for each of the user's features, and where it comes from."""
    spec, names = engine.version.manifest.spec, engine.assembler.names
    of_users = {feature.name for feature in spec.on(Side.USER)} - {spec.user_id}
    sent, live = names.known(query.context), names.known(query.stored)
    wanted = of_users | {f.name for f in spec.on(Side.IMPRESSION) if f.name in live}
    layers = {
        layer: {name: UserValue(name, value, _SOURCES[layer]) for name, value in values.items()}
        for layer, values in ((Layer.TABLE, tabled), (Layer.LIVE_USER, live), (Layer.CONTEXT, sent))
    }
    return [value for name, value in merged(layers).items() if name in wanted]


def _meaning(version: Version, head: str) -> Meaning:
    contract = version.manifest.contract
    if head in contract.amounts:
        return "amount"
    if head in contract.raw:
        return "raw"
    return "relative" if version.manifest.spec.negatives else "probability"
