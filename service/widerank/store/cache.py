"""What Redis holds of the model repository: vocabularies, and the names that servers accept.

All of it expires unless a server renews it, and the repository's files remain the truth.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from widerank.features.arrays import Texts
from widerank.features.vocabulary import HELD_WHOLE, Vocabulary
from widerank.pacing import yield_to_requests
from widerank.repository.version import Version
from widerank.store import metrics
from widerank.store.connection import Connection, StoreError
from widerank.store.schema import Schema

_LIFETIME = 3600
_CHUNK = 1 << 18


class Vocabularies:
    """Each is one hash of chunks, named by the SHA-256 of its content. For one thread at a time.

    One that is too large to hold is left out: searching its mapped files takes microseconds,
    which no round trip can match.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._keys: WeakKeyDictionary[Vocabulary, str] = WeakKeyDictionary()

    def hold(self, version: Version, reachable: bool) -> None:
        """Index a version's vocabularies from Redis. If Redis fails, the engine uses the files."""
        wanted = list(_held_whole(version))
        for vocabulary in wanted:
            self._keys[vocabulary] = self._key(vocabulary.tokens)
        with suppress(StoreError):
            for vocabulary in wanted if reachable else ():
                copy = self._read(vocabulary)
                metrics.LOOKUPS.labels("vocabulary", "miss" if copy is None else "hit").inc()
                if copy is None:
                    self._write(vocabulary)
                vocabulary.hold(copy)

    def renew(self) -> None:
        """Postpone the expiry of those that are still in use, and write any that have gone."""
        used = dict(self._keys)
        with self._connection.using("vocabulary") as client:
            pipeline = client.pipeline(transaction=False)
            for key in used.values():
                pipeline.expire(key, _LIFETIME)
            present = pipeline.execute()
        for vocabulary, exists in zip(used, present, strict=True):
            if not exists:
                self._write(vocabulary)

    def _key(self, texts: Texts) -> str:
        return f"{self._connection.prefix}:vocabulary:{_digest(texts)}"

    def _read(self, vocabulary: Vocabulary) -> Texts | None:
        tokens, key = vocabulary.tokens, self._keys[vocabulary]
        content = bytearray()
        for number, expected in enumerate(_chunks(tokens)):
            with self._connection.using("vocabulary") as client:
                chunk = client.hget(key, number)
            if len(chunk or b"") != len(expected):
                return None
            content += chunk
        offsets = np.frombuffer(content, np.int64, len(tokens.offsets))
        copy = Texts(np.frombuffer(content, np.uint8)[offsets.nbytes :], offsets)
        return copy if self._key(copy) == key else None

    def _write(self, vocabulary: Vocabulary) -> None:
        key = self._keys[vocabulary]
        for number, chunk in enumerate(_chunks(vocabulary.tokens)):
            with self._connection.using("vocabulary") as client:
                transaction = client.pipeline(transaction=True)
                transaction.hset(key, number, bytes(chunk))
                transaction.expire(key, _LIFETIME)
                transaction.execute()


def publish_schema(connection: Connection, schema: Schema) -> None:
    with connection.using("schema") as client:
        client.set(f"{connection.prefix}:schema", msgspec.json.encode(schema), ex=_LIFETIME)


def published_schema(connection: Connection) -> Schema | None:
    """What the servers on this Redis accept, if any has run lately."""
    with connection.using("schema") as client:
        found = client.get(f"{connection.prefix}:schema")
    return msgspec.json.decode(found, type=Schema) if found else None


def _held_whole(version: Version) -> Iterator[Vocabulary]:
    spec = version.manifest.spec
    # An id is looked up in its table, never in its feature's vocabulary.
    ids = (spec.user_id, spec.item_id)
    features = [
        vocabulary for name, vocabulary in version.encoder.vocabularies.items() if name not in ids
    ]
    vocabularies = [*features, *(table.ids for table in version.tables.values())]
    return (vocabulary for vocabulary in vocabularies if len(vocabulary.tokens) <= HELD_WHOLE)


def _chunks(texts: Texts) -> Iterator[memoryview]:
    for array in (texts.offsets.view(np.uint8), texts.data):
        for start in range(0, len(array), _CHUNK):
            yield_to_requests()
            yield array[start : start + _CHUNK].data


def _digest(texts: Texts) -> str:
    digest = hashlib.sha256(b"%d:" % len(texts))
    for chunk in _chunks(texts):
        digest.update(chunk)
    return digest.hexdigest()
