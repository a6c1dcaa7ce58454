"""POST /v1/explain."""

from time import perf_counter
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.ranking.answer import Item, Ranking
from widerank.ranking.explain import Explainer, Explanation
from widerank.serving.service import service_of
from widerank.serving.spare import Pause
from widerank.transports.http.bodies import json_response, read_body
from widerank.transports.http.openapi import documented
from widerank.transports.http.server.connection import request_info
from widerank.transports.http.v1.rank import parse_query
from widerank.transports.http.v1.rank_body import RankRequest

router = APIRouter()

MOST_EXPLAINED = 20


class ExplainedItem(Item):
    explanation: Annotated[
        Explanation | None,
        Meta(description=f"Null after the first {MOST_EXPLAINED} items, and where `score` is."),
    ]


class ExplainedRanking(Ranking):
    items: list[ExplainedItem]  # type: ignore[assignment]


@router.post("/v1/explain", openapi_extra=documented(ExplainedRanking, RankRequest))
async def explain(request: Request) -> Response:
    """Rank, and give each feature's and each cross's share of the best items' logits."""
    service = service_of(request)
    service.spare.check_room()
    body = await read_body(request, service.settings.max_body_mb)
    info, start = request_info(request.scope), perf_counter()
    query, budget_ms = parse_query(body, service)
    job = await service.rank(query, info, budget_ms, perf_counter() - start, shown=False)
    places = job.order[: min(job.claimed, MOST_EXPLAINED)].tolist()

    def explain_all(pause: Pause) -> list[Explanation]:
        explainer = Explainer(job.engine.model, pause)
        return [explainer.explain(job.batch.rows.take(slice(at, at + 1))) for at in places]

    explanations = iter(await service.spare.run(explain_all, lambda: job.abandoned))
    items = [
        ExplainedItem(each.id, each.score, next(explanations, None)) for each in job.ranking.items
    ]
    return json_response(msgspec.structs.replace(job.ranking, items=list(items)))
