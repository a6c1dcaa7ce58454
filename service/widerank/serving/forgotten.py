"""Keeps a worker up with the forgotten users that its repository and its log folder record."""

import threading
from collections.abc import Sequence
from pathlib import Path

from widerank.errors import WiderankError
from widerank.features.forgotten import FORGOTTEN_FILE, Forgotten, KnownForgotten
from widerank.pacing import Traffic, enter_background
from widerank.repository.version import Version
from widerank.snapshot import Stamp, stamp
from widerank.telemetry.logs import model_log

_POLL_SECONDS = 0.25


class ForgottenWatcher:
    def __init__(
        self, known: KnownForgotten, folders: Sequence[Path], traffic: Traffic, model_name: str
    ) -> None:
        """It reads the records before it returns, so that no request comes first."""
        self._known = known
        self._log = model_log(__name__, model_name)
        self._stamps: dict[Path, Stamp] = {folder / FORGOTTEN_FILE: None for folder in folders}
        self._live = 0
        self._unchecked: Version | None = None
        self._closing = threading.Event()
        self._read()
        known.refreshers.append(self._read)
        threading.Thread(None, self._run, "forgotten", [traffic], daemon=True).start()

    def note_live(self, version: Version) -> None:
        """Have it warn if a version that has become live holds forgotten users. Never waits."""
        if version.number != self._live:
            self._live, self._unchecked = version.number, version

    def close(self) -> None:
        self._closing.set()

    def _run(self, traffic: Traffic) -> None:
        enter_background(traffic)
        while not self._closing.wait(_POLL_SECONDS):
            self._read()
            self._check_live()

    def _read(self) -> None:
        for path, earlier in self._stamps.items():
            if (now := stamp(path)) not in (earlier, None):
                try:
                    self._known.add(Forgotten.decode(path.read_bytes(), path))
                except (OSError, WiderankError) as error:
                    self._log.error("forgotten users may be logged and stored again: %s", error)
                self._stamps[path] = now

    def _check_live(self) -> None:
        version, self._unchecked = self._unchecked, None
        if version and version.holds(self._known.users):
            self._log.warning(
                "version %d is live, and holds users who were forgotten; "
                "`widerank forget --models MODELS` replaces it with a copy without them",
                version.number,
            )
