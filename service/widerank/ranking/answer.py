"""What a request is answered with."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from widerank.ranking.query import Id
from widerank.repository.policy import Rule

Degradation = Literal["budget", "store", "not_finite"]


class Item(msgspec.Struct, gc=False, omit_defaults=True, repr_omit_defaults=True):
    id: Annotated[Id, Meta(description="As it was sent.")]
    score: Annotated[
        float | None,
        Meta(
            description="The formula's value, or else the first head's prediction; null if the "
            "full model did not score it."
        ),
    ]
    scores: Annotated[
        dict[str, float] | None,
        Meta(description="Each head's prediction, if there are several heads or a formula."),
    ] = None
    features: Annotated[
        dict[str, Any] | None, Meta(description="The raw values that `return` asked for.")
    ] = None


class Ranking(msgspec.Struct, gc=False, omit_defaults=True, repr_omit_defaults=True):
    request_id: str
    version: int
    items: Annotated[list[Item], Meta(description="Best first.")]
    scored: Annotated[int, Meta(description="How many candidates the full model scored.")]
    degraded: list[Degradation]
    unknown_ids: Annotated[
        list[Id], Meta(description="Ids sent with no features and found in no table.")
    ]
    took_ms: float
    unknown_user: Annotated[
        bool, Meta(description="True if the user's id is in no table and has no live record.")
    ] = False
    policy: Annotated[int | None, Meta(description="The policy in force, if there is one.")] = None
    unmet_rules: Annotated[
        tuple[Rule, ...], Meta(description="The spreads and pins that the list does not keep.")
    ] = ()
    model: Annotated[str | None, Meta(description="Its name, if it was given one.")] = None
