"""Files that an operator replaces while the server runs: API keys and TLS certificates."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from widerank.errors import InputError

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class WatchedFiles(Generic[_T]):
    """`value` is what `load` made of the files' last good contents."""

    def __init__(self, what: str, load: Callable[..., _T], *paths: Path) -> None:
        """`load` takes each file's bytes, and raises `InputError` for bad ones, as this does."""
        self._what, self._load, self._paths = what, load, paths
        self._contents = self._read()
        self._problem = ""
        self.value = load(*self._contents)

    def refresh(self) -> None:
        """Take the files' new contents, or log once what is wrong with them."""
        # Contents are compared, since a swapped link or a copy need not change a file's time.
        try:
            contents = self._read()
            if contents != self._contents or self._problem:
                self.value, self._contents, self._problem = self._load(*contents), contents, ""
                _log.info("loaded the new %s", self._what)
        except InputError as error:
            if str(error) != self._problem:
                _log.error("keeping the last good %s: %s", self._what, error)
            self._problem = str(error)

    def _read(self) -> list[bytes]:
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename} for the {self._what} ({error.strerror}); "
                "check the path and its permissions"
            ) from None
