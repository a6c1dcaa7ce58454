"""POST /v1/explain."""

from itertools import starmap, zip_longest
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.ranking.answer import Item, Ranking
from widerank.ranking.explain import ByHead, Explanation
from widerank.serving.explanations import MOST_EXPLAINED
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.request import request_info
from widerank.transports.http.responses import json_response
from widerank.transports.http.v1.rank import read_query
from widerank.transports.http.v1.rank_body import RankRequest

router = APIRouter()


class ExplainedItem(Item, kw_only=True):
    explanation: Annotated[
        Explanation | None,
        Meta(
            description=f"Of the first head. Null after the first {MOST_EXPLAINED} items, and "
            "where `score` is."
        ),
    ]
    explanations: Annotated[
        ByHead | None, Meta(description="Of every head, if there are several.")
    ] = None


class ExplainedRanking(Ranking):
    items: list[ExplainedItem]  # type: ignore[assignment]


@router.post(
    "/v1/explain", openapi_extra=documented(ExplainedRanking, RankRequest, others=NO_MODEL)
)
async def explain(request: Request) -> Response:
    """Rank, and give each feature's and each cross's share of the best items' logits."""
    model, query, budget_ms = await read_query(request)
    info = request_info(request.scope)
    result, explanations = await model.explain(query, info, budget_ms)
    info.result = result
    items = starmap(_explained, zip_longest(result.ranking.items, explanations))
    return json_response(msgspec.structs.replace(result.ranking, items=list(items)))


def _explained(item: Item, by_head: ByHead | None) -> ExplainedItem:
    return ExplainedItem(
        *msgspec.structs.astuple(item),
        explanation=next(iter(by_head.values())) if by_head else None,
        explanations=by_head if by_head and len(by_head) > 1 else None,
    )
