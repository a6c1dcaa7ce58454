"""S3, Google Cloud Storage and Azure Blob Storage. Only this module uses obstore."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from widerank.errors import BucketError, InputError, how_to_install
from widerank.paths import BucketPath, location

_TRANSFERS = 8
_PIECE = 1 << 20
_PART = 16 << 20  # S3 allows 10,000 parts, so this is enough for a file of 160 GB.

_CREDENTIALS = "check the credentials and their permissions (see docs/deployment.md)"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Listed:
    name: str
    """Relative to the `Bucket`'s root."""
    size: int
    modified: datetime


@dataclass(frozen=True)
class Revision:
    """An object's content, and what identifies this write of it."""

    content: bytes
    tags: dict[str, str]
    """Its `e_tag` and its `version`, as far as the store gives them."""


class Bucket:
    """The objects under a URL, by relative name. For any number of threads.

    Whatever goes wrong in the store raises `BucketError`.
    """

    def __init__(self, root: Path, patience: float = 60) -> None:
        """`patience` is how many seconds a silent store is waited for."""
        try:
            from obstore.store import from_url
        except ModuleNotFoundError:
            raise InputError(
                f"{root} needs obstore, which is part of the `s3` extra; {how_to_install('s3')}"
            ) from None
        self.root = root
        scheme, bucket, *self._prefix = root.parts
        self._last_read: dict[str, Revision] = {}
        wait = timedelta(seconds=patience)
        with self._explaining("open"):
            self._store: Any = from_url(
                f"{scheme}//{bucket}",
                client_options={
                    "allow_http": True,  # It is used only if the user's endpoint says `http://`.
                    "connect_timeout": min(wait, timedelta(seconds=5)),
                    "read_timeout": wait,
                    "timeout": timedelta(hours=6),  # The default would end a large download.
                },
                retry_config={"max_retries": 3 if patience < 10 else 6, "retry_timeout": wait},
            )

    def read(self, name: str) -> Revision | None:
        """A small object, or None if there is none. An unchanged one is not sent again."""
        from obstore.exceptions import NotModifiedError

        known = self._last_read.get(name)
        options = {"if_none_match": known.tags["e_tag"]} if known else None
        with suppress(FileNotFoundError), self._explaining("read", name):
            try:
                found = self._store.get(self._key(name), options=options)
            except NotModifiedError:
                return known
            tags = _tags(found.meta)
            self._last_read[name] = Revision(bytes(found.bytes()), tags)
            return self._last_read[name]
        return None

    def swap(self, name: str, old: Revision | None, content: bytes) -> Revision | None:
        """Write only if the object is still `old`, where None means absent. None if it is not."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode = old.tags if old else "create"
        conflicts = (AlreadyExistsError, PreconditionError)
        with suppress(FileNotFoundError), self._explaining("write", name), suppress(*conflicts):
            written = self._store.put(self._key(name), content, mode=mode, use_multipart=False)
            return Revision(content, _tags(written))
        # If the answer to a write is lost, the write is sent again and conflicts with itself.
        found = self.read(name)
        return found if found and found.content == content else None

    def size(self, name: str) -> int | None:
        """None if there is no such object."""
        with suppress(FileNotFoundError), self._explaining("read", name):
            return int(self._store.head(self._key(name))["size"])
        return None

    def objects(self, folder: str = "") -> list[Listed]:
        """Every object under a folder, at any depth."""
        with self._explaining("list", folder):
            found = self._store.list(self._key(folder) or None).collect()
        listed = [Listed(self._name(o["path"]), o["size"], o["last_modified"]) for o in found]
        # Consoles and Hadoop write an empty object for each folder.
        folders = {entry.name.rpartition("/")[0] for entry in listed} | {folder}
        folders |= {str(parent) for name in folders for parent in Path(name).parents}
        return [entry for entry in listed if entry.size or entry.name not in folders]

    def folders(self) -> list[str]:
        """The names of the folders in the root."""
        with self._explaining("list"):
            found = self._store.list_with_delimiter(self._key("") or None)
        return [self._name(prefix) for prefix in found["common_prefixes"]]

    def download(self, name: str, path: Path) -> None:
        """Raises `FileNotFoundError` if there is no such object."""
        with path.open("wb") as file:
            for piece in self._pieces(name):
                file.write(piece)

    def upload(self, name: str, path: Path) -> None:
        """Readers see the whole object or none of it."""
        with self._explaining("write", name):
            self._store.put(self._key(name), path, chunk_size=_PART, max_concurrency=2)

    def delete(self, names: Iterable[str]) -> None:
        def delete_one(name: str) -> None:
            with suppress(FileNotFoundError), self._explaining("delete", name):
                self._store.delete(self._key(name))
            self._last_read.pop(name, None)

        in_parallel(delete_one, names)

    def _pieces(self, name: str) -> Iterator[bytes]:
        with self._explaining("read", name):
            yield from self._store.get(self._key(name)).stream(_PIECE)

    def _key(self, name: str) -> str:
        return "/".join(filter(None, [*self._prefix, name]))

    def _name(self, key: str) -> str:
        return "/".join(key.rstrip("/").split("/")[len(self._prefix) :])

    @contextmanager
    def _explaining(self, verb: str, name: str = "") -> Iterator[None]:
        """obstore's messages quote requests and answers, which may hold keys and signatures."""
        from obstore.exceptions import BaseError, NotFoundError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            text, url = str(error), self.root / name
            is_missing = isinstance(error, NotFoundError | FileNotFoundError)
            if "NoSuchBucket" in text or "ContainerNotFound" in text:
                raise BucketError(
                    f"the bucket of {self.root} does not exist; check its name"
                ) from None
            if is_missing and verb != "list":
                raise FileNotFoundError(2, "No such object", str(url)) from None
            raise BucketError(f"cannot {verb} {url}: {_cause(verb, text)}") from None


def _tags(answer: dict[str, Any]) -> dict[str, str]:
    return {key: answer[key] for key in ("e_tag", "version") if answer[key]}


def _cause(verb: str, text: str) -> str:
    status = re.search(r"status code: (\d{3})|status: (\d{3})", text)
    code = re.search(r"<Code>([A-Za-z]{1,60})</Code>", text)
    number = int(status[1] or status[2]) if status else 0
    if "redirect" in text.lower() or (code and code[1] == "AuthorizationHeaderMalformed"):
        return "the bucket is in another region; set AWS_REGION"
    if re.search(r"/latest/api/token|computeMetadata|/metadata/identity", text):
        return "no credentials were found; set them as docs/deployment.md says"
    if number:
        remedy = _CREDENTIALS if number in (400, 401, 403) else "try again"
        return f"the store answered {number}{f' {code[1]}' if code else ''}; {remedy}"
    if re.search(r"privileges|authentication credentials", text):
        return f"the store refused; {_CREDENTIALS}"
    if re.search(r"Encountered illegal|empty path segment|Invalid path", text, re.IGNORECASE):
        return "an object's name has a control character or an empty part; rename it"
    if verb == "open":
        return "its settings are incomplete or wrong; see docs/deployment.md"
    return "the store cannot be reached; check the network, the endpoint and its certificate"


def in_parallel(transfer: Callable[[_T], object], items: Iterable[_T]) -> None:
    """Transfers mostly wait for the network. After a failure, no more of them are started."""
    with ThreadPoolExecutor(_TRANSFERS, "transfer") as pool:
        list(pool.map(transfer, items))


def read_text(given: str | os.PathLike[str]) -> str:
    """A small UTF-8 file, which may be local or in a bucket."""
    path = location(given)
    if not isinstance(path, BucketPath):
        return path.read_text("utf-8-sig")
    if len(path.parts) > 2 and (found := Bucket(path.parent).read(path.name)):
        return found.content.decode("utf-8-sig")
    raise FileNotFoundError(2, "No such object", str(path))
