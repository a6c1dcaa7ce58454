"""Which permission each path needs. An endpoint that is not listed here needs `inspect`."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import urlsplit

from widerank.errors import UnauthorizedError
from widerank.serving.keys import Keys, Permission
from widerank.serving.settings import is_loopback
from widerank.transports.http.request import RequestInfo

_PUBLIC = re.compile(
    r"/|/health/live|/health/ready|/metrics|/docs|/openapi\.json|/console|/static/.*"
    r"|/v2/health/.*|/v2/models/[^/]+(/versions/[^/]+)?/ready"
)
_PERMISSIONS = {
    "/v1/rank": Permission.RANK,
    "/v1/model": None,  # Any key will do: every kind of client needs the model's names.
    "/v1/feedback": Permission.FEEDBACK,
    "/v1/users": Permission.WRITE,
    "/v1/items": Permission.WRITE,
    "/v2": Permission.RANK,
}
_OPEN_WITHOUT_KEYS = (Permission.RANK, None)

_OF_PROXIES = frozenset(
    [b"forwarded", b"via", b"x-real-ip", b"x-client-ip", b"true-client-ip", b"cf-connecting-ip"]
    + [b"x-forwarded-" + end for end in (b"for", b"host", b"port", b"prefix", b"proto", b"server")]
)
_BODY_HEADERS = (b"content-length", b"transfer-encoding")


@lru_cache(64)
def is_public(path: str) -> bool:
    """Whether it needs no key."""
    return bool(_PUBLIC.fullmatch(path))


@lru_cache(64)
def permission_for(path: str) -> Permission | None:
    """For a path that is not public. None means that any key will do."""
    if path.startswith("/v2/"):
        return Permission.RANK
    return _PERMISSIONS.get(path, Permission.INSPECT)


def check_access(keys: Keys, host: str, info: RequestInfo, exists: bool) -> None:
    """Raises unless the request may call its path, which is not public. Sets `info.client`.
    Where no endpoint `exists`, any key will do, so that a mistyped path gets its 404."""
    permission, headers = permission_for(info.path) if exists else None, info.headers
    if keys.required:
        info.client = keys.identify(headers.get(b"authorization", b""))
        info.key_name = info.client.name
        if permission:
            info.client.require(permission)
    elif permission not in _OPEN_WITHOUT_KEYS and not _is_local(host, headers):
        raise UnauthorizedError(
            "without an API key, writes and users' stored features are for this machine "
            "only, with no proxy between; start the server with WIDERANK_API_KEY set, and "
            "send it as a bearer token"
        )


def may_inspect(host: str, info: RequestInfo) -> bool:
    """Whether a request that has passed `check_access` may see users' stored features."""
    if info.client:
        return Permission.INSPECT in info.client.permissions
    return _is_local(host, info.headers)


def _is_local(host: str, headers: dict[bytes, bytes]) -> bool:
    return is_loopback(host) and _from_this_machine(headers)


def _from_this_machine(headers: dict[bytes, bytes]) -> bool:
    """Any site can make a browser post to loopback, but the browser names the site. A proxy on
    this machine connects from loopback too, but most name their client or the host it asked for."""
    if not _OF_PROXIES.isdisjoint(headers) or _written_by_nginx(headers):
        return False
    urls = (headers.get(b"origin", b"//localhost"), b"//" + headers.get(b"host", b"localhost"))
    with suppress(ValueError):
        hosts = (urlsplit(url.decode()).hostname or "" for url in urls)
        return all(map(is_loopback, hosts))
    return False


def _written_by_nginx(headers: dict[bytes, bytes]) -> bool:
    """A plain `proxy_pass` names neither its client nor the host. But nginx writes its own headers
    ahead of its client's, in an order that the client cannot change: Host, perhaps Connection, and
    then the body's length. Every private endpoint takes a body. Browsers have `keep-alive` in that
    place, and curl and the common libraries have other headers."""
    return any(
        name == b"host" or (name == b"connection" and value.lower() in (b"close", b"upgrade"))
        for (name, value), (following, _) in pairwise(headers.items())
        if following in _BODY_HEADERS
    )
