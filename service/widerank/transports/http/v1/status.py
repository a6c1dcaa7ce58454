"""Health, metrics, and what is being served."""

import asyncio
import mmap
import os
from functools import cache
from io import FileIO

import msgspec
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from widerank import sharing
from widerank.features.spec import FIRST_KNOWN, Kind, Side
from widerank.repository.routing import Routing
from widerank.serving.live_signals import SignalsInfo
from widerank.serving.rollout import Refusal, State
from widerank.telemetry import metrics
from widerank.transports.errors import ApiError
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.request import chosen_model, request_info, service_of
from widerank.transports.http.responses import json_response

router = APIRouter()

_ID_BYTES = 8


class Health(msgspec.Struct, omit_defaults=True):
    status: str
    models: dict[str, State] | None = None
    """By name, if they were given names."""
    broken_files: tuple[str, ...] = ()
    """`API keys` or `TLS certificate`, if its file has changed and cannot be loaded."""


class FeatureInfo(msgspec.Struct):
    """`values` counts the known categories, or a number's buckets."""

    name: str
    kind: Kind
    side: Side
    values: int


class ModelInfo(msgspec.Struct):
    name: str
    version: int
    model: str
    created: str
    provider: str
    precision: str
    budget_ms: float
    label: str
    user_id: str | None
    item_id: str | None
    users: int
    items: int
    features: list[FeatureInfo]
    crosses: tuple[tuple[str, str], ...]
    metrics: dict[str, float | None]
    routing: Routing
    """What this worker serves, which is what the repository asks unless there are `refused`."""
    refused: tuple[Refusal, ...]
    heads: tuple[str, ...]
    """The outcomes that it predicts, which are the events that feedback may name."""
    signals: SignalsInfo | None


@router.get("/health/live", openapi_extra=documented(Health))
async def live() -> Response:
    """Whether the process answers."""
    return json_response(Health("live"))


@router.get("/health/ready", openapi_extra=documented(Health))
async def ready(request: Request) -> Response:
    """Whether to send traffic. A worker listens only once it is warm and has scored.

    One model's trouble makes the status `degraded`, but must not take traffic from the others.
    Nor must a broken file of keys or a broken certificate, which every replica would have at once.
    """
    if request_info(request.scope).draining:
        raise ApiError(503, "draining", "the server is shutting down; use another replica")
    service = service_of(request)
    states = {
        model.given_name: model.rollout.state
        for model in service.models.values()
        if model.given_name
    }
    broken = tuple(files.what for files in service.watched_files if files.problem)
    status = "ready" if set(states.values()) <= {"ready"} and not broken else "degraded"
    return json_response(Health(status, states or None, broken))


@router.get("/metrics", response_class=Response)
async def scrape(request: Request) -> Response:
    """Prometheus metrics. `X-Server-Id` differs between replicas, and after a restart."""
    for model in service_of(request).models.values():
        model.recorder.flush()
    text, headers = await asyncio.to_thread(metrics.render), {"X-Server-Id": _server_id()[:].hex()}
    return Response(text, headers=headers, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@cache
def _server_id() -> mmap.mmap:
    """The same in every worker. Counts can be subtracted only if they are one server's."""

    def fill(file: FileIO) -> None:
        file.write(os.urandom(_ID_BYTES))

    return sharing.block("server-id", _ID_BYTES, mmap.ACCESS_READ, fill)


@router.get("/v1/model", openapi_extra=documented(ModelInfo, others=NO_MODEL))
async def describe_model(request: Request, model: str | None = None) -> Response:
    """A model's live version, its features and signals, and what is wrong with its feedback."""
    service, served = service_of(request), chosen_model(request, model)
    engine = served.rollout.live
    manifest, spec = engine.version.manifest, engine.version.manifest.spec
    sizes = {side: len(table.ids.tokens) for side, table in engine.version.tables.items()}
    features = [
        FeatureInfo(name, field.feature.kind, field.feature.side, field.codec.size - FIRST_KNOWN)
        for name, field in engine.version.encoder.fields.items()
    ]
    info = ModelInfo(
        name=served.name,
        version=engine.number,
        model=manifest.model,
        created=manifest.created,
        provider=engine.model.graphs.provider,
        precision=engine.model.precision,
        budget_ms=service.settings.budget_ms,
        label=spec.label,
        user_id=spec.user_id,
        item_id=spec.item_id,
        users=sizes.get(Side.USER, 0),
        items=sizes.get(Side.ITEM, 0),
        features=features,
        crosses=manifest.crosses,
        metrics=manifest.metrics,
        routing=served.rollout.routes.routing(),
        refused=served.rollout.refusals,
        heads=manifest.contract.heads,
        signals=served.observer.signals.info(engine),
    )
    return json_response(info)
