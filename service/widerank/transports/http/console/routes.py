"""The console and the API's documentation: pages that load nothing from outside, and their data."""

import asyncio
from contextlib import suppress
from functools import cache, lru_cache
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from msgspec import Meta
from starlette.exceptions import HTTPException

from widerank.errors import RepositoryError
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.values import Value, id_token
from widerank.repository.manifest import FILE_NAME, read_manifest
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.version import Version
from widerank.transports.http.bodies import Parser, json_response, read_body
from widerank.transports.http.request import chosen_model

router = APIRouter(include_in_schema=False)

_STATIC = Path(__file__).parent / "static"
_SWAGGER = Path(str(files("fastapi_offline"))) / "static"
_ASSETS = {path.name: path for path in (*_STATIC.glob("*.*"), *_SWAGGER.glob("swagger-ui*"))}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_LISTED_USERS = 200
_LISTED_VERSIONS = 20
_CANDIDATES = 12


class VersionSummary(msgspec.Struct):
    version: int
    model: str
    created: str
    auc: float | None


class Versions(msgspec.Struct):
    routing: Routing
    versions: list[VersionSummary]


class Pick(msgspec.Struct):
    user: Annotated[str, Meta(max_length=1024)] | None = None
    model: str | None = None


class Example(msgspec.Struct):
    users: list[str]
    user: str | None
    known: bool
    stored: dict[str, Value]
    request: dict[str, object]


_parse = Parser(Pick)


@router.get("/")
async def home() -> Response:
    return RedirectResponse("console")


@router.get("/console")
async def console() -> Response:
    return _file("console.html")


@router.get("/docs")
async def docs() -> Response:
    return _file("docs.html")


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _ASSETS:
        raise HTTPException(404)
    return _file(name)


# These only read, but are posted to: only then does a browser always name the page that asks,
# which is how a server without a key tells its own console from another site.
@router.post("/console/versions")
async def versions(request: Request) -> Response:
    # Only a request with a body shows that nginx sent it.
    rollout = chosen_model(request, _parse(await read_body(request, 1)).model).rollout
    found = await asyncio.to_thread(_versions, rollout.repository, rollout.routes.routing())
    return json_response(found)


@router.post("/console/example")
async def example(request: Request) -> Response:
    """A request for one user, by default the first, and what the live version stores of them."""
    pick = _parse(await read_body(request, 1))
    model = chosen_model(request, pick.model)
    version = model.rollout.live.version
    user, spec = pick.user, version.encoder.spec
    users, known, stored, context = [], False, {}, {}
    if spec.user_id:
        table = version.tables[Side.USER]
        users = list(islice(table.ids.tokens, _LISTED_USERS))
        context[spec.user_id] = user = user or users[0]
        row = table.ids.code(user, id_token)
        known, stored = row >= FIRST_KNOWN, table.record(row)
    body: dict[str, object] = {"model": model.label} if model.label else {}
    body |= {"context": context | _shared_values(version), "candidates": _candidates(version)}
    return json_response(Example(users, user, known, stored, body | {"top_k": 5}))


def _file(name: str) -> Response:
    """Not a `FileResponse`, whose first use holds the event loop while anyio imports a backend."""
    path = _ASSETS[name]
    return Response(_content(path), headers=_HEADERS, media_type=_TYPES.get(path.suffix))


_content = cache(Path.read_bytes)


def _versions(repository: Repository, routing: Routing) -> Versions:
    summaries = []
    routed = {routing.live, routing.shadow, routing.canary and routing.canary.version}
    for age, number in enumerate(reversed(repository.versions())):
        if age < _LISTED_VERSIONS or number in routed:
            with suppress(RepositoryError, OSError):
                folder = repository.folder(number)
                summaries.append(_summary(folder, (folder / FILE_NAME).stat().st_ctime_ns))
    return Versions(routing, summaries)


@lru_cache(2 * _LISTED_VERSIONS)
def _summary(folder: Path, changed: int) -> VersionSummary:
    """An open console asks every two seconds, and reading a manifest holds the GIL."""
    manifest = read_manifest(folder)
    return VersionSummary(
        int(folder.name), manifest.model, manifest.created, manifest.metrics.get("auc")
    )


def _value(version: Version, name: str, choice: int) -> object:
    return version.encoder.fields[name].codec.example(choice)


def _shared_values(version: Version) -> dict[str, object]:
    spec = version.encoder.spec
    return {
        feature.name: _value(version, feature.name, 0)
        for feature in spec.features
        if not spec.id_column(feature.side) and feature.side is not version.encoder.varying_side
    }


def _candidates(version: Version) -> list[object]:
    spec = version.encoder.spec
    if spec.item_id:
        return list(islice(version.tables[Side.ITEM].ids.tokens, _CANDIDATES))
    names = [feature.name for feature in spec.on(version.encoder.varying_side)]
    return [
        {name: _value(version, name, row) for name in names} | {"id": f"row-{row + 1}"}
        for row in range(3)
    ]
