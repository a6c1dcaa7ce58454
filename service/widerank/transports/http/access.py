"""Who may call what. A path that is not listed here is private."""

import hmac
import re
from contextlib import suppress
from urllib.parse import urlsplit

from widerank.serving.settings import Settings, is_loopback
from widerank.transports.http.errors import ApiError

_PUBLIC = {"/", "/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json", "/console"}
_PUBLIC_FORMS = re.compile(r"/static/.*|/v2/health/.*|/v2/models/[^/]+(/versions/[^/]+)?/ready")
"""Need no key."""

_SCORING = re.compile(r"/v1/rank|/v1/model|/v2|/v2/models/.*")
"""Need the key if there is one. They neither write nor show users' stored features."""

_OF_PROXIES = frozenset([b"forwarded", b"via", b"x-forwarded-for", b"x-real-ip"])


def is_public(path: str) -> bool:
    return path in _PUBLIC or bool(_PUBLIC_FORMS.fullmatch(path))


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
    this machine connects from loopback too, but names its client or the host that was asked for."""
    urls = (headers.get(b"origin", b"//localhost"), b"//" + headers.get(b"host", b"localhost"))
    with suppress(ValueError):
        hosts = (urlsplit(url.decode()).hostname or "" for url in urls)
        return all(map(is_loopback, hosts)) and _OF_PROXIES.isdisjoint(headers)
    return False


def _refusal(message: str) -> ApiError:
    return ApiError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
