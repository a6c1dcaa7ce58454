"""The record of forgotten users in Redis, through which every replica hears of them."""

import hashlib
from functools import lru_cache
from typing import Any

from widerank.features.forgotten import NOBODY, DamagedRecordError, Forgotten
from widerank.store.connection import Connection, StoreError


class RedisForgotten:
    """For one thread at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._key = f"{connection.prefix}:forgotten"
        self._digest: bytes | None = None
        self._seen = NOBODY

    def read(self) -> Forgotten:
        """All that Redis has been seen to hold. It costs one short reply unless that changed."""
        with self._connection.using("poll") as client:
            if client.hget(self._key, "digest") != self._digest:
                digest, content = client.hmget(self._key, "digest", "record")
                self._seen |= self._decoded(content)
                self._digest = digest
        return self._seen

    def put_back(self) -> None:
        """After `read`: write what Redis held once, if it has lost any of that."""
        if self._seen and self._digest != _digest(self._seen):
            self.record(self._seen)

    def record(self, forgotten: Forgotten) -> None:
        """Add to the record."""

        def attempt(transaction: Any) -> None:
            stored = self._decoded(transaction.hget(self._key, "record"))
            both = stored | forgotten
            transaction.multi()
            transaction.hset(self._key, mapping={"digest": _digest(both), "record": both.encode()})

        with self._connection.using("write") as client:
            client.transaction(attempt, self._key)

    def _decoded(self, content: bytes | None) -> Forgotten:
        try:
            return Forgotten.decode(content, f"Redis's {self._key}")
        except DamagedRecordError as error:  # Nothing that Redis holds may stop a server's start.
            raise StoreError(str(error)) from None


@lru_cache(1)
def _digest(forgotten: Forgotten) -> bytes:
    return hashlib.sha256(forgotten.encode()).digest()
