"""What `--redis-url` says."""

import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
from redis.connection import parse_url
from redis.exceptions import RedisError

from widerank.errors import InputError

# These change the form of replies. A URL that is shared with other programs may have them.
_IGNORED_OPTIONS = {"decode_responses", "encoding", "legacy_responses", "protocol"}
_SENTINEL = "+sentinel"
_SENTINEL_PORT = 26379


@dataclass(frozen=True)
class RedisUrl:
    plain: str = field(repr=False)
    """The URL as redis-py takes it. With Sentinel, only its credentials and options matter."""
    sentinels: tuple[tuple[str, int], ...] = ()
    primary_name: str = ""
    sentinel_login: dict[str, str | None] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises an `InputError` that does not quote the URL, which may hold a password."""
        try:
            url = cls._split(text)
            redis.ConnectionPool.from_url(url.plain).make_connection()  # Checks the options.
        except (ValueError, TypeError, RedisError):
            raise InputError(
                "--redis-url cannot be read; write redis://[[user]:password@]host[:port][/db], "
                "rediss:// for TLS, or redis+sentinel://[[user]:password@]host[:port],…/name[/db] "
                "for Sentinel, and percent-encode the password"
            ) from None
        return url

    def options(self) -> dict[str, Any]:
        """As keyword arguments of a redis-py connection pool."""
        return dict(parse_url(self.plain))  # type: ignore[no-untyped-call]

    @classmethod
    def _split(cls, text: str) -> Self:
        scheme, _, rest = text.partition("://")
        scheme = scheme.lower()
        authority, path, query = re.findall(r"^([^/?]*)([^?]*)\??(.*)$", rest, re.DOTALL)[0]
        # An unescaped password would be taken for the host, which error messages do name.
        if "@" in query + path * (scheme != "unix") or "#" in rest:
            raise ValueError
        options = {name: value for name, value in parse_qsl(query) if name not in _IGNORED_OPTIONS}
        sentinels, name, login = [], "", {}
        if scheme.endswith(_SENTINEL):
            credentials, at, hosts = authority.rpartition("@")
            sentinels = [_address(host) for host in hosts.split(",")]
            name, _, database = path[1:].partition("/")
            if not name or scheme == f"unix{_SENTINEL}":
                raise ValueError
            login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
            authority, path = credentials + at, f"/{database}"
        if scheme != "unix" and not re.fullmatch(r"/?[0-9]*/?", path):
            raise ValueError  # redis-py would silently use database 0.
        plain = f"{scheme.removesuffix(_SENTINEL)}://{authority}{path}?{urlencode(options)}"
        return cls(plain, tuple(sentinels), unquote(name), login)


def _address(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or _SENTINEL_PORT
