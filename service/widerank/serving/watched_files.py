"""Files that an operator replaces while the server runs: API keys and TLS certificates."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from prometheus_client import Gauge

from widerank.errors import InputError

_T = TypeVar("_T")
_log = logging.getLogger(__name__)

_BROKEN = Gauge(
    "widerank_broken_files",
    "1 while a worker cannot load the file of its API keys, or its TLS certificate.",
    ["file"],
    multiprocess_mode="livemax",
)


class WatchedFiles(Generic[_T]):
    """`value` is what `load` made of the files' last good contents."""

    def __init__(
        self,
        what: str,
        load: Callable[..., _T],
        *paths: Path,
        restrict: Callable[..., _T | None] | None = None,
    ) -> None:
        """`load` takes each file's bytes, and raises `InputError` for bad ones, as this does.

        `restrict` takes the last good bytes and then the bad ones. It gives the value to use
        until the files are mended, or None to leave the value as it is.
        """
        self.what, self._load, self._paths, self._restrict = what, load, paths, restrict
        self._good = self._latest = self._read()
        self.problem = ""
        """Why the files cannot be loaded at present. Empty if they can."""
        self.value = load(*self._good)
        _BROKEN.labels(what).set(0)

    def refresh(self) -> None:
        """Take the files' new contents, or log once what is wrong with them.

        Contents count only once two calls in a row have read them, so that a file is not used
        while it is being written.
        """
        # Contents are compared, since a swapped link or a copy need not change a file's time.
        try:
            earlier, self._latest = self._latest, self._read()
            if self._latest == earlier and (earlier != self._good or self.problem):
                self._take(earlier)
        except InputError as error:
            if str(error) != self.problem:
                _log.error("cannot load the new %s: %s", self.what, error)
            self.problem = str(error)
        _BROKEN.labels(self.what).set(bool(self.problem))

    def _take(self, contents: list[bytes]) -> None:
        try:
            self.value = self._load(*contents)
        except InputError:
            if self._restrict and (value := self._restrict(*self._good, *contents)) is not None:
                self.value = value
            raise
        self._good, self.problem = contents, ""
        _log.info("loaded the new %s", self.what)

    def _read(self) -> list[bytes]:
        try:
            return [path.read_bytes() for path in self._paths]
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename} for the {self.what} ({error.strerror}); "
                "check the path and its permissions"
            ) from None
