"""Who may call what. A path that is not listed here is private."""

import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from urllib.parse import urlsplit

from widerank.serving.settings import Settings, is_loopback
from widerank.transports.http.errors import ApiError

_PUBLIC = {"/", "/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json", "/console"}
_PUBLIC_FORMS = re.compile(r"/static/.*|/v2/health/.*|/v2/models/[^/]+(/versions/[^/]+)?/ready")
"""Need no key."""

_SCORING = re.compile(r"/v1/rank|/v1/model|/v2|/v2/models/.*")
"""Need the key if there is one. They neither write nor show users' stored features."""

_OF_PROXIES = frozenset([b"forwarded", b"via", b"x-forwarded-for", b"x-real-ip"])
_BODY_HEADERS = (b"content-length", b"transfer-encoding")


def is_public(path: str) -> bool:
    return path in _PUBLIC or bool(_PUBLIC_FORMS.fullmatch(path))


def is_trusted(settings: Settings, headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """Whether a request that has passed `Access.check` could also call a private path."""
    if settings.api_key:
        return True
    return is_loopback(settings.host) and _from_this_machine(dict(headers))


class Access:
    def __init__(self, settings: Settings) -> None:
        self._key = (
            settings.api_key.get_secret_value().strip().encode() if settings.api_key else None
        )
        self._local = is_loopback(settings.host)

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        if is_public(path):
            return
        if self._key is not None:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            if not (key and scheme.lower() == b"bearer" and hmac.compare_digest(key, self._key)):
                raise _refusal("send the server's API key as `Authorization: Bearer KEY`")
        elif not (_SCORING.fullmatch(path) or (self._local and _from_this_machine(headers))):
            raise _refusal(
                "without an API key, writes and users' stored features are for this machine "
                "only, with no proxy between; start the server with WIDERANK_API_KEY set, and "
                "send it as a bearer token"
            )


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


def _refusal(message: str) -> ApiError:
    return ApiError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
