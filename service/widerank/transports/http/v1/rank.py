"""POST /v1/rank."""

from time import perf_counter
from typing import Any

from fastapi import APIRouter, Request, Response

from widerank.features.spec import Side
from widerank.ranking.answer import Ranking
from widerank.ranking.query import Query
from widerank.repository.version import Version
from widerank.serving.service import Service, service_of
from widerank.transports.http.bodies import json_response, read_body
from widerank.transports.http.openapi import documented
from widerank.transports.http.server.connection import request_info
from widerank.transports.http.v1.rank_body import RankParser, RankRequest

router = APIRouter()

_parse = RankParser()


def parse_query(body: bytes, service: Service) -> tuple[Query, float | None]:
    """The query in a body for /v1/rank, and its budget in milliseconds."""
    parsed = _parse(body)
    candidates = parsed.candidates
    service.check_size(
        len(candidates.get("id", ()) if isinstance(candidates, dict) else candidates)
    )
    context = parsed.context or {}
    if body.count(b"{") == 1 + (parsed.context is not None):
        ids: Any = candidates  # With no other object in the body, none needs looking for.
        return Query(ids, context, top_k=parsed.top_k), parsed.budget_ms
    return Query.of(context, candidates, parsed.top_k), parsed.budget_ms


@router.post("/v1/rank", openapi_extra=documented(Ranking, RankRequest))
async def rank(request: Request) -> Response:
    """Rank candidates, best first, within the budget."""
    service = service_of(request)
    service.scheduler.check_room()
    body = await read_body(request, service.settings.max_body_mb)
    start = perf_counter()
    query, budget_ms = parse_query(body, service)
    job = await service.rank(query, request_info(request.scope), budget_ms, perf_counter() - start)
    return json_response(job.ranking)


def example_request(version: Version, with_ids: bool) -> dict[str, object]:
    """A body that works. It never shows a real user, and shows real items only `with_ids`."""
    spec, items = version.manifest.spec, version.tables.get(Side.ITEM)
    candidates: list[object] = ["item-1", "item-2", "item-3"]
    if items is None:
        candidates = [{"id": each, spec.features[0].name: None} for each in candidates]
    elif with_ids:
        candidates = [items.ids.tokens[row] for row in range(min(5, len(items.ids.tokens)))]
    context = {spec.user_id: "user-1"} if spec.user_id else {}
    return {"context": context, "candidates": candidates, "top_k": 3}
