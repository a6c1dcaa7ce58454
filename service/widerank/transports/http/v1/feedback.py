"""POST /v1/feedback."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.serving.feedback import Feedback
from widerank.serving.observer import LoggingOffError
from widerank.transports.errors import ApiError
from widerank.transports.http.bodies import read_body
from widerank.transports.http.openapi import NO_MODEL, documented
from widerank.transports.http.parser import Parser
from widerank.transports.http.request import service_of
from widerank.transports.http.responses import json_response

router = APIRouter()

MOST_AT_ONCE = 10_000


class Stored(msgspec.Struct):
    stored: int


_Body = Feedback | Annotated[list[Feedback], Meta(max_length=MOST_AT_ONCE)]
_parse: Parser[Feedback | list[Feedback]] = Parser(_Body)  # type: ignore[arg-type]
_OTHERS = NO_MODEL | {409: "There is no `user`, and no --log-dir."}


@router.post("/v1/feedback", openapi_extra=documented(Stored, _Body, others=_OTHERS))
async def feedback(request: Request) -> Response:
    """Record that items were shown, and what users did with them. Repeats are harmless."""
    service = service_of(request)
    parsed = _parse(await read_body(request, service.settings.max_body_mb))
    sent = parsed if isinstance(parsed, list) else [parsed]
    try:
        await service.take_feedback(sent)
    except LoggingOffError as error:
        raise ApiError(409, "logging_off", str(error)) from None
    return json_response(Stored(len(sent)))
