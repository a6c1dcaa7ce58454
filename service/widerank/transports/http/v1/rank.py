"""POST /v1/rank."""

from time import perf_counter
from typing import Any

from fastapi import APIRouter, Request, Response

from widerank.features.spec import Side
from widerank.ranking.answer import Ranking
from widerank.ranking.query import Query
from widerank.repository.version import Version
from widerank.serving.parsing import LARGE_BYTES
from widerank.serving.service import Service
from widerank.transports.http.access import is_trusted
from widerank.transports.http.bodies import json_response, read_body
from widerank.transports.http.openapi import documented
from widerank.transports.http.request import request_info, service_of
from widerank.transports.http.v1.large_body import query_steps
from widerank.transports.http.v1.rank_body import RankParser, RankRequest

router = APIRouter()

_parse = RankParser()


async def read_query(request: Request) -> tuple[Query, float | None]:
    """The query in a body for /v1/rank, and its budget in milliseconds."""
    service = service_of(request)
    service.admit()
    body = await read_body(request, service.settings.max_body_mb)
    start = perf_counter()
    if len(body) < LARGE_BYTES:
        query, budget_ms = _query_of(body, service)
    else:
        steps = query_steps(body, service)
        query, budget_ms = await service.large_requests.parse(steps, len(body))
    if query.options:
        query.options.may_read_users = is_trusted(service.settings, request.scope["headers"])
    request_info(request.scope).parse_seconds = perf_counter() - start
    return query, budget_ms


def _query_of(body: bytes, service: Service) -> tuple[Query, float | None]:
    parsed = _parse(body)
    candidates, context = parsed.candidates, parsed.context or {}
    columns = candidates.values() if isinstance(candidates, dict) else [candidates]
    service.check_size(max(map(len, columns), default=0))
    if body.count(b"{") == 1 + (parsed.context is not None) + len(parsed.rules or ()):
        ids: Any = candidates  # With no other object in the body, none needs looking for.
        query = Query(ids, context, top_k=parsed.top_k)
    else:
        item_id = service.rollout.live.version.encoder.spec.item_id
        query = Query.of(context, candidates, parsed.top_k, item_id)
    query.options = parsed.options()
    return query, parsed.budget_ms


@router.post("/v1/rank", openapi_extra=documented(Ranking, RankRequest))
async def rank(request: Request) -> Response:
    """Rank candidates, best first, within the budget."""
    query, budget_ms = await read_query(request)
    info = request_info(request.scope)
    info.result = result = await service_of(request).rank(query, info, budget_ms)
    return json_response(result.ranking)


def example_request(version: Version, with_ids: bool) -> dict[str, object]:
    """A body that works. It never shows a real user, and shows real items only `with_ids`."""
    spec, items = version.manifest.spec, version.tables.get(Side.ITEM)
    candidates: list[object] = ["item-1", "item-2", "item-3"]
    if items is None:
        candidates = [{"id": item, spec.features[0].name: None} for item in candidates]
    elif with_ids:
        candidates = [items.ids.tokens[row] for row in range(min(5, len(items.ids.tokens)))]
    context = {spec.user_id: "user-1"} if spec.user_id else {}
    return {"context": context, "candidates": candidates, "top_k": 3}
