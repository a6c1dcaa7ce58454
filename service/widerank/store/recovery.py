"""Puts a worker's copy of a shard back into a Redis that has lost it, or gone back in time."""

from functools import partial

from widerank.store.schema import Records
from widerank.store.shards import Shards, batches


class Recovery:
    """Any number of workers may run one at once, beside clients' writes. Whatever was written
    since the loss stands, and of two workers' copies the fresher wins."""

    def __init__(self, shards: Shards, shard: int, copy: Records, as_of: bytes) -> None:
        """`as_of` is the position in the lost log that the copy had reached. Positions are
        times, so it also says which entries of the present log came later."""
        self._shards = shards
        self._shard = shard
        self._pending = dict(copy)
        self._as_of = self._position = as_of

    def run(self) -> int:
        """Returns how many records it changed."""
        # Without the whole log, a record that Redis has may be newer than the copy's.
        overwrite = self._shards.logs_all_after(self._shard, self._as_of)
        changed = 0
        for ids in batches(list(self._pending)):
            stored, _ = self._shards.read(filter(self._pending.__contains__, ids))
            wrong = [
                key
                for key, record in stored.items()
                if record != self._pending[key] and (overwrite or record is None)
            ]
            if wrong:
                choose = partial(self._not_written_since, wrong)
                changed += self._shards.put_back(self._shard, choose, self._as_of)
        return changed

    def _not_written_since(self, ids: list[str]) -> Records:
        for changes in self._shards.changes(self._shard, self._position, self._as_of):
            for key in changes.ids:
                self._pending.pop(key, None)
            self._position = changes.position
        return {key: self._pending[key] for key in ids if key in self._pending}
