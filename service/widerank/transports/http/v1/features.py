"""PUT /v1/users and /v1/items."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from msgspec import Meta

from widerank.errors import RequestError
from widerank.features.spec import Side
from widerank.pacing import yield_to_requests
from widerank.store.schema import Records, Schema
from widerank.transports.http.bodies import JsonId, JsonValue, Parser, json_response, read_body
from widerank.transports.http.errors import ApiError
from widerank.transports.http.openapi import documented
from widerank.transports.http.pieces import MAX_PART, OVER_MAX_PART
from widerank.transports.http.request import service_of

router = APIRouter()

_Row = dict[str, JsonValue]
_WITH_ID = {"required": ["id"], "properties": {"id": msgspec.json.schema(JsonId)}}
_Rows = list[Annotated[_Row, Meta(extra_json_schema=_WITH_ID)]]

_MOST_ROWS = 100_000

_split = Parser(list[msgspec.Raw])
_parse_row = Parser(_Row)


class Stored(msgspec.Struct):
    stored: Annotated[int, Meta(description="How many ids now have the values sent.")]
    deleted: Annotated[int, Meta(description="How many were sent alone, and now have none.")]


@router.put("/v1/users", openapi_extra=documented(Stored, _Rows))
async def put_users(request: Request) -> Response:
    """Replace these users' live features. A row with only an `id` deletes them."""
    return await _put(request, Side.USER)


@router.put("/v1/items", openapi_extra=documented(Stored, _Rows))
async def put_items(request: Request) -> Response:
    """Replace these items' live features. A row with only an `id` deletes them."""
    return await _put(request, Side.ITEM)


async def _put(request: Request, side: Side) -> Response:
    service = service_of(request)
    if service.store is None:
        message = "live features need Redis; start the server with --redis-url"
        raise ApiError(422, "no_store", message)
    body = await read_body(request, service.settings.max_body_mb)
    records, answer = await service.in_background(_checked, service.schema, side, body)
    if failure := await service.store.write(side, records):
        raise ApiError(503, "store_unavailable", failure)
    return json_response(answer)


def _checked(schema: Schema, side: Side, body: bytes) -> tuple[Records, Stored]:
    records = schema.records(side, _rows(body))
    deleted = sum(record is None for record in records.values())
    return records, Stored(len(records) - deleted, deleted)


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
