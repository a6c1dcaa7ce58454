"""A Redis server, cluster or Sentinel group, with short timeouts and one kind of error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from widerank.errors import WiderankError, quoted
from widerank.store import metrics
from widerank.store.prefix import DEFAULT_PREFIX, checked_prefix
from widerank.store.url import RedisUrl


class StoreError(WiderankError):
    """Redis did not do what was asked. The message holds no password and no stored value."""


class SettingsError(StoreError):
    """Redis answers, but waiting will not help: the URL or the user's permissions are wrong."""


class Connection:
    """For any number of threads. It connects when first used, and again whenever it must."""

    def __init__(self, url: str, timeout: float = 1, prefix: str = DEFAULT_PREFIX) -> None:
        self.prefix = checked_prefix(prefix)
        self._url = RedisUrl.parse(url)
        self._defaults: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "protocol": 2,
            "driver_info": None,  # It takes a permission that Redis 7.0 cannot grant.
            # Once, for a pooled connection that Redis has closed. A timeout is not retried.
            "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        }
        self._lock = threading.Lock()
        self._client: Any = None

    @contextmanager
    def using(self, operation: str) -> Iterator[Any]:
        """redis-py's client, for a block that is timed and whose failure is a `StoreError`."""
        client = None
        try:
            client = self._client or self._connect()
            start = perf_counter()
            yield client
            metrics.ROUND_TRIP.labels(operation).observe(perf_counter() - start)
        except (RedisError, RedisClusterException, OSError) as error:
            metrics.ERRORS.inc()
            if isinstance(error, ReadOnlyError) and isinstance(client, redis.Redis):
                # After a failover the host name leads to the new primary, but open connections
                # still lead to the old one. Replace them all, including those in use.
                self._client = None
                client.connection_pool.disconnect(inuse_connections=False)
            raise _explained(error) from None

    def _connect(self) -> Any:
        client = self._through_sentinel() if self._url.sentinels else self._directly()
        with self._lock:
            self._client = self._client or client
            return self._client

    def _directly(self) -> Any:
        options = self._defaults | self._url.options()
        mode = _mode(options)
        if mode == b"sentinel":
            raise SettingsError(
                "--redis-url names a Sentinel; write redis+sentinel://host[:port],…/name, "
                "with the name of the primary that it watches"
            )
        if mode != b"cluster":
            return redis.Redis.from_pool(redis.ConnectionPool(**options))
        if options.get("db"):
            raise SettingsError("a Redis cluster has only database 0; take /db out of --redis-url")
        # By default redis-py forgets the URL's host once it knows the nodes' addresses. That name
        # is the only way to find a cluster whose nodes have all moved.
        return redis.RedisCluster.from_url(
            self._url.plain, dynamic_startup_nodes=False, **self._defaults
        )

    def _through_sentinel(self) -> Any:
        options, name = self._defaults | self._url.options(), self._url.primary_name
        options["ssl"] = options.pop("connection_class", None) is redis.SSLConnection
        prefixes = ("socket_", "ssl", "protocol", "driver_info")
        shared = {key: value for key, value in options.items() if key.startswith(prefixes)}
        group: Any = redis.Sentinel(
            self._url.sentinels, sentinel_kwargs=shared | self._url.sentinel_login
        )
        _require_primary(group.sentinels, name)
        return group.master_for(name, **options)


def _mode(options: dict[str, Any]) -> bytes | None:
    """`standalone`, `cluster` or `sentinel`. Redis tells any user, whatever the ACL."""
    options = options | {"db": 0}
    pool = redis.ConnectionPool(**options)
    # A proxy may not know the command, and stands for a single server.
    with redis.Redis.from_pool(pool) as client, suppress(ResponseError):
        hello: Any = client.execute_command("HELLO", 2)
        mode: bytes = hello[hello.index(b"mode") + 1]
        return mode
    return None


def _require_primary(sentinels: list[Any], name: str) -> None:
    """redis-py reports a wrong name or password as it does a primary that is down for now."""
    watched = []
    for sentinel in sentinels:
        try:
            watched.append(sentinel.sentinel_masters())
        except AuthenticationError:
            raise
        except (redis.ConnectionError, redis.TimeoutError):
            continue
        if name in watched[-1]:
            return
    if watched:
        raise SettingsError(
            f"Sentinel watches no primary named {quoted(name)}; correct --redis-url"
        )


def _explained(error: Exception) -> StoreError:
    # A pipeline's error begins by quoting its command, values and all.
    cause = str(error).rpartition("caused error: ")[2].partition("\n")[0][:200].rstrip(".")
    if isinstance(error, AuthenticationError):
        return SettingsError("Redis refused the user or the password; correct --redis-url")
    if isinstance(error, NoPermissionError):
        return SettingsError(f"Redis refused a command ({cause}); grant the ACL in docs/redis.md")
    if cause == "DB index is out of range":
        return SettingsError("Redis has no database with that number; correct --redis-url")
    if isinstance(error, MasterNotFoundError):
        cause = "no Sentinel knows of a working primary"
    return StoreError(f"Redis failed ({cause}); check it and try again")
