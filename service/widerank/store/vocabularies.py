"""A cache in Redis of versions' vocabulary files, for servers whose repository is a bucket.

A file is keyed by its checksum in the manifest. So a fleet takes it from the bucket once, and
versions that have the same file share one copy. The bucket remains the truth.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from widerank.repository.manifest import Manifest, matches
from widerank.store import metrics
from widerank.store.connection import Connection, StoreError

_VOCABULARY_FILE = re.compile(r"vocabularies/.*|tables/[^/]+/ids/.*")
_LARGEST = 64 << 20  # Redis's memory is for live features first.
_CHUNK = 1 << 18
_COUNT = "chunks"
"""The field that is written last. It is 0 for a file that is too large to cache."""
_LIFETIME = 3600
_RENEW_SECONDS = 60
_CLAIM_SECONDS = 10
_POLL_SECONDS = 0.02
_REST_SECONDS = 5


class VocabularyCache:
    """Each file is one hash of chunks. If Redis fails, files come from the bucket."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._next_renewal = 0.0
        self._resting_until = 0.0

    def fill(self, name: str, checksum: str, path: Path, download: Callable[[], None]) -> None:
        """Write a version's file to `path`: from Redis if it has it, or else with `download`."""
        if not _VOCABULARY_FILE.fullmatch(name) or time.monotonic() < self._resting_until:
            return download()
        key = self._key(checksum)
        try:
            chunks = self._await_or_claim(checksum)
            is_hit = bool(chunks) and self._read(key, chunks, path) and matches(path, checksum)
        except StoreError:
            # Otherwise each of a version's files would wait for its own timeout.
            self._resting_until = time.monotonic() + _REST_SECONDS
            return download()
        metrics.LOOKUPS.labels("vocabulary", "hit" if is_hit else "miss").inc()
        if not is_hit:
            try:
                download()
                with suppress(StoreError):
                    self._write(key, path)
            finally:
                with suppress(StoreError), self._connection.using("vocabulary") as client:
                    client.expire(self._claim(checksum), 0)
        return None

    def renew(self, manifests: Iterable[Manifest]) -> None:
        """Keep these versions' files from expiring. Call it often. It never writes a file again,
        so one that was deleted stays deleted until a server needs it."""
        if time.monotonic() < self._next_renewal:
            return
        self._next_renewal = time.monotonic() + _RENEW_SECONDS
        with suppress(StoreError), self._connection.using("vocabulary") as client:
            pipeline = client.pipeline(transaction=False)
            for manifest in manifests:
                for name, checksum in manifest.checksums.items():
                    if _VOCABULARY_FILE.fullmatch(name):
                        pipeline.expire(self._key(checksum), _LIFETIME)
            pipeline.execute()

    def _key(self, checksum: str) -> str:
        return f"{self._connection.prefix}:vocabulary:{checksum}"

    def _claim(self, checksum: str) -> str:
        """Exists while a server downloads the file. EXPIRE ends it, as the ACL has no DEL."""
        return f"{self._connection.prefix}:vocabulary-claim:{checksum}"

    def _await_or_claim(self, checksum: str) -> int:
        """How many chunks the file has in Redis, or 0 if the caller must download it.

        All servers see a rollout within a second. The first claims the file, and the others wait.
        """
        key, claim = self._key(checksum), self._claim(checksum)
        deadline = time.monotonic() + _CLAIM_SECONDS
        while time.monotonic() < deadline:
            with self._connection.using("vocabulary") as client:
                count = client.hget(key, _COUNT)
                if count is None and client.set(claim, 1, nx=True, ex=_CLAIM_SECONDS):
                    count = client.hget(key, _COUNT) or b"0"  # It may have come just before.
            if count is not None:
                return int(count) if count.isdigit() else 0
            time.sleep(_POLL_SECONDS)
        return 0

    def _read(self, key: str, chunks: int, path: Path) -> bool:
        with path.open("wb") as file:
            for number in range(chunks):
                with self._connection.using("vocabulary") as client:
                    chunk = client.hget(key, number)
                if chunk is None:
                    return False
                file.write(chunk)
        return True

    def _write(self, key: str, path: Path) -> None:
        count = 0
        if path.stat().st_size <= _LARGEST:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    self._set(key, count, chunk)
                    count += 1
        self._set(key, _COUNT, count)

    def _set(self, key: str, field: int | str, value: bytes | int) -> None:
        with self._connection.using("vocabulary") as client:
            transaction = client.pipeline(transaction=True)  # So that no key lacks an expiry.
            transaction.hset(key, field, value)
            transaction.expire(key, _LIFETIME)
            transaction.execute()
