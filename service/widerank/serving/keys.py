"""API keys, and what each may do. Every protocol checks its callers here."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from hashlib import blake2s
from pathlib import Path
from typing import Any

from widerank.errors import ForbiddenError, InputError, UnauthorizedError, quoted
from widerank.serving.settings import Settings
from widerank.serving.watched_files import WatchedFiles

_USABLE_KEY = re.compile(r"[!-~]{16,1024}")
_OUTLINE = 'each client is a table such as [shop] with key = "…" and permissions = ["rank"]'
_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|#.*""")
_START_OF_TABLE = re.compile(r"^(?=[ \t]*\[|.*=[ \t]*\{)", re.MULTILINE)


class Permission(StrEnum):
    RANK = "rank"
    FEEDBACK = "feedback"
    WRITE = "write"
    INSPECT = "inspect"
    """Anything that shows what is stored about a user."""


@dataclass(frozen=True, slots=True)
class Client:
    """Whoever holds a key."""

    name: str
    permissions: frozenset[Permission]

    def require(self, permission: Permission) -> None:
        if permission not in self.permissions:
            raise ForbiddenError(
                f"the key {quoted(self.name)} does not have the permission '{permission}'; "
                "use another key, or add the permission in the server's keys file"
            )


_ByDigest = dict[bytes, Client]
"""A look-up by digest takes a time that says nothing about the keys."""


class Keys:
    """The keys of `--keys-file`, and WIDERANK_API_KEY, which has every permission."""

    def __init__(self, settings: Settings) -> None:
        """Raises `InputError` if the file cannot be used."""
        self.required = bool(settings.api_key or settings.keys_file)
        """If not, anyone may rank, and `identify` is not to be called."""
        self._fixed: _ByDigest = {}
        self.file: WatchedFiles[_ByDigest] | None = None
        if settings.api_key:
            key = settings.api_key.get_secret_value().strip().encode()
            self._fixed[_digest(key)] = Client("WIDERANK_API_KEY", frozenset(Permission))
        if path := settings.keys_file:
            load, restrict = partial(_load, path, self._fixed), partial(_restrict, self._fixed)
            self.file = WatchedFiles("API keys", load, path, restrict=restrict)

    def identify(self, authorization: bytes) -> Client:
        """The client that an `Authorization` header stands for, or `UnauthorizedError`."""
        scheme, _, key = authorization.partition(b" ")
        if not (key := key.strip()) or scheme.lower() != b"bearer":
            cause = "is not a bearer token" if authorization else "is missing"
            raise UnauthorizedError(f"the API key {cause}; send `Authorization: Bearer KEY`")
        clients = self.file.value if self.file else self._fixed
        if client := clients.get(_digest(key)):
            return client
        raise UnauthorizedError("the API key is wrong or has been revoked; send a current one")


def _digest(key: bytes) -> bytes:
    return blake2s(key).digest()


def _load(path: Path, fixed: _ByDigest, content: bytes) -> _ByDigest:
    """No message quotes a value from the file, since a key may stand in the wrong place."""
    clients = dict(fixed)
    try:
        for key, client in _entries(content):
            if (other := clients.setdefault(_digest(key.encode()), client)) != client:
                names = f"{quoted(other.name)} and {quoted(client.name)}"
                raise InputError(f"{names} have the same key; give each its own")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML ({error}); {_OUTLINE}") from None
    return clients


def _restrict(fixed: _ByDigest, good: bytes, broken: bytes) -> _ByDigest | None:
    """A broken file grants nothing, but it does revoke: an earlier key or permission lasts only
    while it is still written there, outside comments.

    None if that would lock everyone out because the file is empty or stops in its first lines.
    """
    # Keys are ASCII, so without its zero bytes a file in UTF-16 shows them too.
    broken = broken.replace(b"\0", b"")
    text = _STRING_OR_COMMENT.sub(r"\1", broken.decode(errors="replace"))
    tables = _START_OF_TABLE.split(text)
    kept = {}
    for key, client in _entries(good):
        if table := next((table for table in tables if _mentions(table, key)), None):
            permissions = frozenset(name for name in client.permissions if _mentions(table, name))
            kept[_digest(key.encode())] = Client(client.name, permissions)
    is_cut_short = not broken.strip() or (good.startswith(broken) and not broken.endswith(b"\n"))
    return None if is_cut_short and not kept else kept | fixed


def _mentions(text: str, word: str) -> bool:
    """Whether it stands there whole, with or without its quotes."""
    edge = r"""[^\s"',\[\]{}]"""
    return word in text and bool(re.search(f"(?<!{edge}){re.escape(word)}(?!{edge})", text))


def _entries(content: bytes) -> Iterator[tuple[str, Client]]:
    document = tomllib.loads(content.decode("utf-8-sig"))
    if not document:
        raise InputError(f"it has no keys; {_OUTLINE}. To revoke the only key, write key = []")
    for name, table in document.items():
        if not isinstance(table, dict):
            raise InputError(f"a value stands outside any table; {_OUTLINE}")
        if table.keys() != {"key", "permissions"}:
            raise InputError(f"{quoted(name)} must have just key and permissions; {_OUTLINE}")
        try:
            client = Client(name, frozenset(map(Permission, _listed(table["permissions"]))))
        except ValueError:
            known = ", ".join(Permission)
            raise InputError(f"{quoted(name)} has an unknown permission; use {known}") from None
        for key in _listed(table["key"]):
            if not (isinstance(key, str) and _USABLE_KEY.fullmatch(key)):
                raise InputError(
                    f"a key of {quoted(name)} is not a string of 16 to 1,024 visible ASCII "
                    "characters; `openssl rand -hex 16` makes one"
                )
            yield key, client


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
