"""A Redis server or cluster, with short timeouts and one kind of error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisClusterException, RedisError, ResponseError
from redis.retry import Retry

from widerank.errors import InputError, WiderankError
from widerank.store import metrics


class StoreError(WiderankError):
    """Redis did not do what was asked. The message holds no password and no stored value."""


class WrongPasswordError(StoreError):
    pass


class Connection:
    """For any number of threads. It connects when first used, and again whenever it must."""

    def __init__(self, url: str, timeout: float = 1) -> None:
        self._url = url
        self._options: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "protocol": 2,
        }
        self._lock = threading.Lock()
        self._client: Any = None
        try:
            parts = urlsplit(url)
            # An unescaped password would be taken for the host, which errors do name.
            if "@" in parts.query + parts.fragment + parts.path * (parts.scheme != "unix"):
                raise ValueError
            self._single: Any = redis.Redis.from_url(url, retry=_retry(), **self._options)
            self._single.connection_pool.make_connection()  # Checks the URL's options.
        except (ValueError, TypeError, RedisError):
            raise InputError(
                "--redis-url cannot be read; write redis://[[user]:password@]host[:port][/db], "
                "or rediss:// for TLS, and percent-encode the password"
            ) from None

    @contextmanager
    def using(self, operation: str) -> Iterator[Any]:
        """redis-py's client, for a block that is timed and whose failure is a `StoreError`."""
        try:
            client = self._client or self._connect()
            start = perf_counter()
            yield client
            metrics.ROUND_TRIP.labels(operation).observe(perf_counter() - start)
        except (RedisError, RedisClusterException, OSError) as error:
            metrics.ERRORS.inc()
            if isinstance(error, AuthenticationError):
                message = "Redis refused the user or the password; correct --redis-url"
                raise WrongPasswordError(message) from None
            # A pipeline's error begins by quoting its command, values and all.
            cause = str(error).rpartition("caused error: ")[2].partition("\n")[0][:200]
            raise StoreError(
                f"Redis failed ({cause.rstrip('.')}); check it and try again"
            ) from None

    def _connect(self) -> Any:
        try:
            self._single.execute_command("CLUSTER", "KEYSLOT", "widerank")
        except ResponseError:
            client = self._single
        else:
            client = redis.RedisCluster.from_url(self._url, retry=_retry(), **self._options)
        with self._lock:
            self._client = self._client or client
        return self._client


def _retry() -> Retry:
    """Once, for a pooled connection that Redis has closed meanwhile. A silent Redis gets none."""
    return Retry(NoBackoff(), 1, (redis.ConnectionError,))
