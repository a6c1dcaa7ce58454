"""Puts a worker's copy of a shard back into a Redis that has lost it, or gone back in time."""

from functools import partial

from widerank.store.checked import CheckedShard
from widerank.store.schema import Records
from widerank.store.shards import batches


class Recovery:
    """Any number of workers may run one at once, beside clients' writes. Whatever was written
    since the loss stands, and of two workers' copies the fresher wins."""

    def __init__(self, shard: CheckedShard, copy: Records, as_of: bytes) -> None:
        """`as_of` is the position in the lost log that the copy had reached. Positions are
        times, so it also says which entries of the present log came later."""
        self._shard = shard
        self._copy = copy
        self._as_of = self._position = as_of
        # The ids whose last write is at least as recent as the copy, by what that write did.
        self._stored: set[str] = set()
        self._deleted: set[str] = set()

    def run(self) -> int:
        """Returns how many records it changed. Raises if Redis loses data again meanwhile."""
        # Without the whole log, a record that Redis has may be newer than the copy's.
        may_overwrite = self._shard.shards.logs_all_after(self._shard.number, self._as_of)
        changed = 0
        for ids in batches(self._copy):
            self._read_log()
            repairs = {
                key: self._copy[key]
                for key, record in self._shard.read(ids).items()
                if record != self._copy[key]
                and key not in self._deleted
                # A record that was stored and is absent all the same has been evicted.
                and (record is None or (may_overwrite and key not in self._stored))
            }
            if repairs:
                self._shard.put_back(partial(self._drop_rewritten, repairs), self._as_of)
                changed += len(repairs)
        return changed

    def _drop_rewritten(self, repairs: dict[str, bytes | None]) -> Records:
        for key in self._read_log():
            repairs.pop(key, None)
        return repairs

    def _read_log(self) -> list[str]:
        """Read the new entries, and return the ids in those at least as recent as the copy."""
        written = []
        for page in self._shard.shards.log(self._shard.number, self._position):
            for entry in page:
                if entry.position == self._position:
                    continue
                self._position = entry.position
                self._stored.difference_update(entry.ids)
                self._deleted.difference_update(entry.ids)
                if _time(entry.as_of or entry.position) >= _time(self._as_of):
                    self._stored.update(entry.ids)
                    self._deleted.update(entry.deleted)
                    written += entry.ids
        return written


def _time(position: bytes) -> list[int]:
    """Milliseconds, and a count within the last one."""
    return list(map(int, position.split(b"-")))
