"""POST /v1/feedback."""

import time
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.journal.records import FORMAT, Reaction
from widerank.transports.http.bodies import JsonId, Parser, json_response, read_body
from widerank.transports.http.errors import ApiError
from widerank.transports.http.openapi import documented
from widerank.transports.http.request import service_of

router = APIRouter()

MOST_AT_ONCE = 10_000


class Feedback(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    request_id: Annotated[str, Meta(min_length=1, max_length=200, description="The answer's.")]
    id: Annotated[JsonId, Meta(description="The item's.")]
    label: Literal[0, 1] | bool


class Stored(msgspec.Struct):
    stored: int


_Body = Feedback | Annotated[list[Feedback], Meta(max_length=MOST_AT_ONCE)]
_parse: Parser[Feedback | list[Feedback]] = Parser(_Body)  # type: ignore[arg-type]


@router.post("/v1/feedback", openapi_extra=documented(Stored, _Body, others={409: "No --log-dir."}))
async def feedback(request: Request) -> Response:
    """Record what a user did with an item. 200 means that it is on disk; repeats are harmless."""
    service = service_of(request)
    if service.observer.feedback is None:
        message = "this server keeps no logs, so feedback would be lost; start it with --log-dir"
        raise ApiError(409, "logging_off", message)
    parsed = _parse(await read_body(request, service.settings.max_body_mb))
    now = round(time.time(), 6)
    reactions = [
        Reaction(FORMAT, now, each.request_id, each.id, int(each.label))
        for each in (parsed if isinstance(parsed, list) else [parsed])
    ]
    if reactions:
        await service.observer.feedback.append(reactions)
    return json_response(Stored(len(reactions)))
