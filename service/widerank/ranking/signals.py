"""Gives a request's rows their signals."""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from widerank.features.contract import Tensors
from widerank.features.encoder import Encoder
from widerank.features.forgotten import Mask
from widerank.features.kinds.date import from_iso, in_seconds
from widerank.features.spec import Codes
from widerank.features.table import Table
from widerank.signals.seen import SeenItems
from widerank.signals.state import State
from widerank.signals.subjects import SubjectReader, Subjects, id_keys

_DAY = 86_400


class Signals:
    def __init__(self, stored: State, encoder: Encoder, items: Table) -> None:
        self.state = self._stored = stored
        """What requests read: the version's state, until live feedback puts a newer one here."""
        self.seen = SeenItems()
        """Empty, until a server puts its model's here."""
        self._encoder = encoder
        self._user_id, self._item_id = encoder.spec.user_id or "", encoder.spec.item_id or ""
        self._reader = SubjectReader(stored.definition, encoder)
        self._item_keys = np.append(items.ids.hashes(), np.uint64(0))

    def subjects(
        self, users: Sequence[object], items: Sequence[object], slots: Codes, inputs: Tensors
    ) -> Subjects:
        """`slots` and `inputs` are the items', as the catalog gives them."""
        keys = self._item_keys.take(slots, mode="clip")
        if len(new := np.flatnonzero(keys == 0)):
            keys[new] = id_keys(list(map(items.__getitem__, new.tolist())))
        return self._reader.read(id_keys(users), keys, inputs)

    def write(self, tensors: Tensors, subjects: Subjects, sent_time: object) -> None:
        """Add the derived features to the other inputs."""
        state = self.state
        now = np.array([request_time(sent_time, state.definition.origin)])
        for name, values in state.values(subjects, now).items():
            self._encoder.derived[name].write_encoded(tensors, values)

    def were_seen(self, subjects: Subjects) -> Mask:
        """In the version's log or in feedback. Live counters would not do: they expire, make room
        for newer ones, and stand still under one-sided feedback."""
        in_log = self._stored.has_counted((self._user_id, self._item_id), subjects)
        return in_log | self.seen.has(subjects.keys[self._user_id], subjects.keys[self._item_id])


def request_time(sent: object, earliest: float) -> float:
    """In Unix seconds, from Unix time in any unit or from ISO 8601.

    Clients may send the log's time column in whatever form the log had. A value that is in
    neither form, or is not between `earliest` and tomorrow, is taken to mean now.
    """
    now, seconds = time.time(), 0.0
    with suppress(ValueError, OverflowError):
        if isinstance(sent, str) and not sent.replace(".", "", 1).isdecimal():
            seconds = from_iso(sent)
        elif isinstance(sent, str | int | float):
            seconds = in_seconds(float(sent))
    return seconds if seconds and earliest <= seconds <= now + _DAY else now
