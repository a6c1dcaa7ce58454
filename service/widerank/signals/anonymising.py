"""Takes forgotten users out of batches of events."""

import numpy as np
from msgspec.structs import replace

from widerank.features.forgotten import Forgotten
from widerank.signals.admission import Admission
from widerank.signals.event_log import IMPLIED_SHOWN, Batch


def without_users(batch: Batch, forgotten: Forgotten) -> Batch:
    """For new events, which nobody has counted yet."""
    if not forgotten:
        return batch
    events = batch.array()
    return replace(batch, events=events[~forgotten.among(events["user"])].tobytes())


class Anonymiser:
    """For a log's batches, in order. Their events become those of visitors without ids.

    So a worker that reads the log afterwards gives items the same counts as one that read it
    before. A batch keeps its size, and is returned as it is if it has none of their events.
    """

    def __init__(self, forgotten: Forgotten) -> None:
        self.events = 0
        """How many it has changed."""
        self._forgotten = forgotten
        self._admission = Admission()
        self._random = np.random.default_rng()

    def __call__(self, batch: Batch) -> Batch:
        theirs = self._forgotten.among(batch.array()["user"])
        if not theirs.any():
            return batch
        events = batch.array().copy()
        changed = events[theirs]
        kinds = np.maximum(changed["kind"].astype(np.intp) - IMPLIED_SHOWN, 0)
        admitted, _ = self._admission.check(changed, kinds)
        # An occasion is a hash of the request's id, which would lead back to the user.
        changed["user"], changed["occasion"] = 0, self._random.integers(1 << 32, size=len(changed))
        # Without a user, repeats and floods would count. An event at time 0 never does.
        changed[~admitted] = 0
        events[theirs] = changed
        self.events += len(changed)
        return replace(batch, events=events.tobytes())
