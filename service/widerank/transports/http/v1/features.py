"""PUT and PATCH /v1/users and /v1/items."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.errors import RequestError, quoted
from widerank.features.spec import Side
from widerank.pacing import yield_to_requests
from widerank.store.expiry import MOST_SECONDS
from widerank.transports.errors import ApiError
from widerank.transports.http.bodies import read_body
from widerank.transports.http.openapi import documented
from widerank.transports.http.parser import JsonId, JsonValue, Parser
from widerank.transports.http.pieces import MAX_PART, OVER_MAX_PART
from widerank.transports.http.request import service_of
from widerank.transports.http.responses import json_response

router = APIRouter()

_Row = dict[str, JsonValue]
_WITH_ID = {"required": ["id"], "properties": {"id": msgspec.json.schema(JsonId)}}
_Rows = list[Annotated[_Row, Meta(extra_json_schema=_WITH_ID)]]

_MOST_ROWS = 100_000

_split = Parser(list[msgspec.Raw])
_parse_row = Parser(_Row)


class Stored(msgspec.Struct, omit_defaults=True):
    stored: Annotated[int, Meta(description="How many ids now have the values sent.")]
    deleted: Annotated[int, Meta(description="How many were sent alone, and now have none.")]
    forgotten: Annotated[int, Meta(description="How many forgotten users were left out.")] = 0


_TTL = {
    "name": "ttl_s",
    "in": "query",
    "description": "Seconds after which the values sent expire. By default they never do.",
    "schema": {"type": "number", "exclusiveMinimum": 0, "maximum": MOST_SECONDS},
}
_DOCUMENTED = documented(Stored, _Rows) | {"parameters": [_TTL]}


@router.put("/v1/users", openapi_extra=_DOCUMENTED)
async def put_users(request: Request) -> Response:
    """Replace these users' live features. A row with only an `id` deletes them."""
    return await _write(request, Side.USER)


@router.put("/v1/items", openapi_extra=_DOCUMENTED)
async def put_items(request: Request) -> Response:
    """Replace these items' live features. A row with only an `id` deletes them."""
    return await _write(request, Side.ITEM)


@router.patch("/v1/users", openapi_extra=_DOCUMENTED)
async def patch_users(request: Request) -> Response:
    """Change some of these users' live features, and keep the others."""
    return await _write(request, Side.USER, patch=True)


@router.patch("/v1/items", openapi_extra=_DOCUMENTED)
async def patch_items(request: Request) -> Response:
    """Change some of these items' live features, and keep the others."""
    return await _write(request, Side.ITEM, patch=True)


async def _write(request: Request, side: Side, patch: bool = False) -> Response:
    service = service_of(request)
    if service.store is None:
        message = "live features need Redis; start the server with --redis-url"
        raise ApiError(422, "no_store", message)
    # Not at the top, so that a server without Redis does not import redis-py.
    from widerank.store.writes import Write, without_users

    body = await read_body(request, service.settings.max_body_mb)
    ttl, forgotten = _ttl(request), service.store.users.forgotten.users

    def checked() -> tuple[Write, Stored]:
        sent = service.schema.records(side, _rows(body), patch)
        records = without_users(sent, forgotten) if side is Side.USER else sent
        empty = sum(record is None for record in records.values())
        answer = Stored(len(records) - empty, 0 if patch else empty, len(sent) - len(records))
        return Write(records, patch, ttl), answer

    write, answer = await service.in_background(checked)
    if failure := await service.store.write(side, write):
        raise ApiError(503, "store_unavailable", failure)
    return json_response(answer)


def _ttl(request: Request) -> float | None:
    for name in request.query_params:
        # Others are ignored, but a misspelt time to live would leave the values there for ever.
        if name != "ttl_s" and name.lower().startswith(("ttl", "expir")):
            raise RequestError(f"there is no parameter {quoted(name)}; give ttl_s, in seconds")
    if (text := request.query_params.get("ttl_s")) is None:
        return None
    with suppress(ValueError):
        if 0 < float(text) <= MOST_SECONDS:
            return float(text)
    raise RequestError(f"ttl_s is {quoted(text)}; give seconds, over 0 and up to ten years")


def _rows(body: bytes) -> Iterator[_Row]:
    """A few at a time, so that a large batch does not keep requests from the GIL."""
    rows = _split(body)
    if len(rows) > _MOST_ROWS:
        raise ApiError(413, "too_large", f"over {_MOST_ROWS:,} rows; send fewer at a time")
    for place, raw in enumerate(rows):
        if len(raw) > MAX_PART:
            raise RequestError(f"row {place} is {OVER_MAX_PART}; send less in it")
        try:
            row = _parse_row(bytes(raw))
        except RequestError as error:
            raise RequestError(f"row {place}: {str(error).removeprefix('body: ')}") from None
        yield row
        yield_to_requests()
