"""What a request is answered with."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from widerank.ranking.query import Id

Degradation = Literal["budget", "store"]


class Item(msgspec.Struct, gc=False):
    id: Annotated[Id, Meta(description="As it was sent.")]
    score: Annotated[
        float | None, Meta(description="A probability; null if the full model did not score it.")
    ]


class Ranking(msgspec.Struct, gc=False):
    request_id: str
    version: int
    items: Annotated[list[Item], Meta(description="Best first.")]
    scored: Annotated[int, Meta(description="How many candidates the full model scored.")]
    degraded: list[Degradation]
    unknown_ids: Annotated[
        list[Id], Meta(description="Ids sent with no features and found in no table.")
    ]
    took_ms: float
