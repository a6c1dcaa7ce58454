"""POST /v1/rank."""

from collections import defaultdict
from time import perf_counter
from typing import Any

from fastapi import APIRouter, Request, Response

from widerank.features.spec import Side
from widerank.ranking.answer import Ranking
from widerank.ranking.query import Query
from widerank.repository.version import Version
from widerank.serving.model import ServedModel
from widerank.serving.parsing import LARGE_BYTES
from widerank.serving.service import Service
from widerank.transports.http.access import may_inspect
from widerank.transports.http.bodies import read_body
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.request import chosen_model, request_info, service_of
from widerank.transports.http.responses import json_response
from widerank.transports.http.v1.large_body import query_steps
from widerank.transports.http.v1.rank_body import RankParser, RankRequest, model_name

router = APIRouter()

_parsers = defaultdict[str, RankParser](RankParser)
"""By model, since a parser adapts to the features that it is sent."""


async def read_query(request: Request) -> tuple[ServedModel, Query, float | None]:
    """The model that a body for /v1/rank names, its query, and its budget in milliseconds."""
    service = service_of(request)
    if not service.has_several:
        model = chosen_model(request, None)
        model.admit()
    body = await read_body(request, service.settings.max_body_mb)
    start = perf_counter()
    if service.has_several:
        model = chosen_model(request, model_name(body))
        model.admit()
    if len(body) < LARGE_BYTES:
        query, budget_ms = _query_of(body, service, model)
    else:
        steps = query_steps(body, service)
        query, budget_ms = await model.large_requests.parse(steps, len(body))
    info = request_info(request.scope)
    if query.options:
        query.options.may_read_users = may_inspect(service.settings.host, info)
    info.parse_seconds = perf_counter() - start
    return model, query, budget_ms


def _query_of(body: bytes, service: Service, model: ServedModel) -> tuple[Query, float | None]:
    parsed = _parsers[model.name](body)
    if parsed.model is not None:
        service.model(parsed.model)  # With one model, the name has not been checked yet.
    candidates, context = parsed.candidates, parsed.context or {}
    columns = candidates.values() if isinstance(candidates, dict) else [candidates]
    service.check_size(max(map(len, columns), default=0))
    other_objects = 1 + (parsed.context is not None) + len(parsed.rules or ())
    if type(candidates) is list and body.count(b"{") == other_objects:
        ids: Any = candidates  # The body has no other `{`, so every candidate is a bare id.
        query = Query(ids, context, top_k=parsed.top_k)
    else:
        item_id = model.rollout.live.version.encoder.spec.item_id
        query = Query.of(context, candidates, parsed.top_k, item_id)
    query.options = parsed.options()
    return query, parsed.budget_ms


@router.post("/v1/rank", openapi_extra=documented(Ranking, RankRequest, others=NO_MODEL))
async def rank(request: Request) -> Response:
    """Rank candidates, best first, within the budget."""
    model, query, budget_ms = await read_query(request)
    info = request_info(request.scope)
    result = await model.rank(query, info, budget_ms)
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
