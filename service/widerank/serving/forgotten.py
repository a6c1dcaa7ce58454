"""Keeps a worker up with the forgotten users that its repository and its log folder record."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from widerank.buckets import Bucket
from widerank.errors import WiderankError
from widerank.features.forgotten import FILE_NAME, Forgotten, KnownForgotten
from widerank.pacing import Traffic, enter_background
from widerank.paths import BucketPath
from widerank.repository.forgotten import holds
from widerank.repository.version import Version
from widerank.snapshot import Stamp, stamp
from widerank.telemetry.logs import model_log

_POLL_SECONDS = 0.25
_BUCKET_SECONDS = 60
"""A bucket's record is also read whenever another version becomes live."""


class ForgottenWatcher:
    def __init__(
        self, known: KnownForgotten, folders: Sequence[Path], traffic: Traffic, label: str
    ) -> None:
        """It reads the local records before it returns, so that no request comes first."""
        self._known = known
        self._log = model_log(__name__, label)
        self._buckets = [folder for folder in folders if isinstance(folder, BucketPath)]
        local = (folder for folder in folders if folder not in self._buckets)
        self._stamps: dict[Path, Stamp] = {folder / FILE_NAME: None for folder in local}
        self._live = 0
        self._unchecked: Version | None = None
        self._closing = threading.Event()
        self._read()
        known.refreshers.append(self._read)
        threading.Thread(None, self._run, "forgotten", [traffic], daemon=True).start()
        if self._buckets:
            # On a thread of its own, since a slow bucket must not delay the local records.
            threading.Thread(None, self._follow_buckets, "forgotten-bucket", daemon=True).start()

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
            if not self._buckets:
                self._check_live()

    def _follow_buckets(self) -> None:
        buckets, due = list(map(Bucket, self._buckets)), 0.0
        while not self._closing.wait(_POLL_SECONDS):
            if self._unchecked or monotonic() > due:
                due = monotonic() + _BUCKET_SECONDS
                for bucket in buckets:
                    with suppress(WiderankError):  # The rollout reports an outage.
                        if found := bucket.read(FILE_NAME):
                            self._known.add(Forgotten.decode(found.content, bucket.root))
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
        if version and holds(version, self._known.users):
            self._log.warning(
                "version %d is live, and holds users who were forgotten; "
                "`widerank forget --models MODELS` replaces it with a copy without them",
                version.number,
            )
