"""The record of which users were forgotten. It holds a salted hash of each id, and never the id."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.errors import WiderankError
from widerank.features.spec import FIRST_KNOWN, Codes
from widerank.features.spellings import other_spellings
from widerank.features.values import BadValueError, id_token
from widerank.features.vocabulary import Vocabulary, token_hash

FORGOTTEN_FILE = "forgotten.json"
FORMAT = 1

Keys = NDArray[np.uint64]
"""The `token_hash` of each id, which is all that signals know of a user. 0 is no user."""
Mask = NDArray[np.bool_]

_SALT_BYTES = 16
_DIGEST_BITS = 44
_PREFIX_BITS = 64 - _DIGEST_BITS
_VACANCY = "\0forgotten "


def vacancy(code: int) -> str:
    """The token that keeps a forgotten user's place in a vocabulary, so that no code moves."""
    return f"{_VACANCY}{code}"


def is_vacancy(token: str) -> bool:
    return token.startswith(_VACANCY)


class DamagedRecordError(WiderankError):
    """The record of forgotten users cannot be read."""


class _Stored(msgspec.Struct):
    format: int
    hashes: dict[str, bytes]
    """By salt in hex, sorted 64-bit little-endian hashes."""


class _Hashes:
    """Those made with one salt.

    A hash is 44 bits of salted BLAKE2 after a 20-bit prefix. numpy computes the prefixes of
    millions of keys at once, and so rules out nearly all of them before BLAKE2 is needed.
    """

    def __init__(self, salt: bytes, values: Keys) -> None:
        self.values = values
        self._salt = salt
        self._factor = int.from_bytes(salt[:8]) | 1
        self._prefixes = np.zeros(1 << _PREFIX_BITS, np.bool_)
        self._prefixes[values >> _DIGEST_BITS] = True

    def hash(self, key: int) -> int:
        digest = hashlib.blake2b(key.to_bytes(8), digest_size=8, salt=self._salt).digest()
        return self._prefix(key) << _DIGEST_BITS | int.from_bytes(digest) >> _PREFIX_BITS

    def has(self, key: int) -> bool:
        if not self._prefixes[self._prefix(key)]:
            return False
        wanted = np.uint64(self.hash(key))
        return bool(self.values.take(self.values.searchsorted(wanted), mode="clip") == wanted)

    def among(self, keys: Keys) -> Mask:
        found: Mask = self._prefixes[keys * np.uint64(self._factor) >> _DIGEST_BITS]
        distinct, places = np.unique(keys[found], return_inverse=True)
        hashes = np.fromiter(map(self.hash, distinct.tolist()), np.uint64, len(distinct))
        present = self.values.take(self.values.searchsorted(hashes), mode="clip") == hashes
        found[found] = present[places]
        return found

    def _prefix(self, key: int) -> int:
        return key * self._factor % (1 << 64) >> _DIGEST_BITS


class Forgotten:
    """An immutable set of users, which can say whether it has an id but cannot list any.

    Records that were started in different places have different salts, and `|` keeps them all.
    """

    def __init__(self, hashes: Mapping[bytes, Keys] = {}) -> None:
        self._by_salt = {salt: _Hashes(salt, hashes[salt]) for salt in sorted(hashes)}

    @classmethod
    def decode(cls, content: bytes | None, where: object) -> Self:
        """None is an empty record. `where` names the record's place, for an error."""
        if content is None:
            return cls()
        try:
            stored = msgspec.json.decode(content, type=_Stored)
            if stored.format > FORMAT:
                raise DamagedRecordError(f"{where} has format {stored.format}; upgrade widerank")
            hashes = stored.hashes.items()
            return cls({bytes.fromhex(salt): np.frombuffer(data, "<u8") for salt, data in hashes})
        except ValueError as error:
            raise DamagedRecordError(
                f"cannot read the forgotten users in {where} ({error}); restore it from a backup, "
                "or delete it and run `widerank forget` again"
            ) from None

    def encode(self) -> bytes:
        hashes = {salt.hex(): part.values.tobytes() for salt, part in self._by_salt.items()}
        return msgspec.json.encode(_Stored(FORMAT, hashes))

    def __len__(self) -> int:
        return sum(len(part.values) for part in self._by_salt.values())

    def __or__(self, other: "Forgotten") -> "Forgotten":
        """The very same object if `other` adds nothing, so that `is` can tell a change."""
        hashes = {salt: part.values for salt, part in self._by_salt.items()}
        for salt, part in other._by_salt.items():
            hashes[salt] = np.union1d(hashes.get(salt, part.values), part.values)
        return self if sum(map(len, hashes.values())) == len(self) else Forgotten(hashes)

    def __contains__(self, user: object) -> bool:
        """For an id in any spelling. A value that is no id is not in it."""
        try:
            token = id_token(user) if self._by_salt else None
        except BadValueError:
            return False
        if token is None:
            return False
        key = token_hash(token)
        return any(part.has(key) for part in self._by_salt.values())

    def with_keys(self, keys: Keys) -> "Forgotten":
        salt = next(iter(self._by_salt), None) or os.urandom(_SALT_BYTES)
        new = keys[(keys != 0) & ~self.among(keys)].tolist()
        hashes = np.fromiter(map(_Hashes(salt, keys[:0]).hash, new), np.uint64, len(new))
        return self | Forgotten({salt: hashes}) if new else self

    def among(self, keys: Keys) -> Mask:
        """Which of these keys are forgotten users'."""
        found = np.zeros(len(keys), np.bool_)
        for part in self._by_salt.values():
            found |= part.among(keys)
        return found

    def among_ids(self, ids: Iterable[str]) -> Mask:
        """`among`, for ids in any spelling."""
        tokens = map(id_token, ids)
        keys = (token_hash(token) if token else 0 for token in tokens)
        return self.among(np.fromiter(keys, np.uint64))

    def codes_in(self, ids: Vocabulary) -> Codes:
        """The codes that forgotten users have in a vocabulary, rising."""
        found = self.among(ids.hashes())
        for place, normal in other_spellings(ids.tokens).items():
            found[FIRST_KNOWN + place] = normal in self
        return np.flatnonzero(found).astype(np.int32)


NOBODY = Forgotten()


class KnownForgotten:
    """All the forgotten users that a worker has heard of, from anywhere. For any thread."""

    def __init__(self) -> None:
        self.users = NOBODY
        self.refreshers: list[Callable[[], None]] = []
        """Each reads some records again, and calls `add`."""
        self._lock = threading.Lock()

    def add(self, users: Forgotten) -> None:
        with self._lock:
            self.users |= users

    def refresh(self) -> None:
        for refresher in self.refreshers:
            refresher()
