"""The OpenAPI document, with schemas made from the very types that parse and write the bodies."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from widerank.transports.http.access import is_public
from widerank.transports.http.errors import Failure

NO_MODEL = {404: "There is no such model."}

_SCHEMAS: dict[str, Any] = {}
_FAILURES = {
    400: "The body is not JSON.",
    401: "The API key is needed, or wrong.",
    403: "The API key does not have the permission.",
    413: "The body is too large.",
    415: "The body is compressed.",
    422: "The body is JSON, but not what this endpoint takes.",
    503: "It cannot be done now; see Retry-After.",
}


def _content(kind: Any) -> dict[str, Any]:
    (schema,), named = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}"
    )
    _SCHEMAS.update(named)
    return {"application/json": {"schema": schema}}


def documented(
    answer: Any, body: Any = None, failure: Any = Failure, others: Mapping[int, str] = {}
) -> dict[str, Any]:
    """A route's `openapi_extra`. `others` are the failures that only this route has."""
    common = _FAILURES if body else {status: _FAILURES[status] for status in (401, 403, 503)}
    failures = {**common, **others}
    responses = {"200": {"description": "Done.", "content": _content(answer)}} | {
        str(status): {"description": text, "content": _content(failure)}
        for status, text in failures.items()
    }
    extra: dict[str, Any] = {"responses": responses}
    if body:
        extra["requestBody"] = {"required": True, "content": _content(body)}
    return extra


@cache
def _document(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    document["servers"] = [{"url": "."}]  # Relative, so that it holds under any path prefix.
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(_SCHEMAS)
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def describe(
    app: FastAPI, examples: Mapping[str, object], model: str, keyed: bool
) -> dict[str, Any]:
    """`examples` are bodies that work on the live version of `model`, by their schemas' names."""
    document = _document(app)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if keyed and not is_public(path):
                operation["security"] = [{"key": []}]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            if example := examples.get(body.get("schema", {}).get("$ref", "").rpartition("/")[2]):
                body["example"] = example
            for parameter in operation.get("parameters", ()):
                if (parameter["name"], parameter["in"]) == ("model", "path"):
                    parameter["example"] = model
    return document
