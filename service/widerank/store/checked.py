"""Access to a shard that notices any loss of data between one call and the next.

A worker's copy may be the only one left. It is therefore changed only on the word of a Redis that
still has everything it had at the call before. Otherwise a lost record would look deleted.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from widerank.store.connection import StoreError
from widerank.store.schema import Records
from widerank.store.shards import BATCH, HEAD_FIELDS, START, Head, Shards, position_of, records_in


class DataLostError(StoreError):
    """Redis was flushed, evicted the shard, or went back to an older state."""


class CheckedShard:
    """For one thread. Each call raises `DataLostError` if data was lost since the one before."""

    def __init__(self, shards: Shards, number: int) -> None:
        self.shards = shards
        self.number = number
        self.head = Head()
        """As of the last call."""
        self.position = START
        """The end of the log, as of the last call."""
        self.needs_recovery = False
        """Set by a loss, and cleared by whoever has repaired it."""
        self._values, self._log = shards.value_keys[number], shards.log_keys[number]

    def check(self) -> None:
        self._run("poll", lambda pipeline: None)

    def read(self, ids: Sequence[str]) -> Records:
        (records,) = self._run("scan", lambda pipeline: pipeline.hmget(self._values, ids))
        return dict(zip(ids, records, strict=True))

    def scan(self) -> Iterator[dict[str, bytes]]:
        """Every record, a page at a time."""
        cursor = None
        while cursor != 0:
            ((cursor, page),) = self._run("scan", partial(self._queue_scan, cursor or 0))
            yield records_in(page)

    def restart(self) -> None:
        """Accept Redis's present state, and from now on notice losses from that.

        An empty write gives the shard an epoch and a log entry, whose loss can be seen.
        """
        self.head, self.position = Head(), START
        self.put_back(dict, START)

    def put_back(self, choose: Callable[[], Records], as_of: bytes) -> None:
        """Write what `choose` gives, from a copy that had reached the position `as_of`.

        If anything else is written to the shard meanwhile, `choose` is called again.
        """

        def attempt(transaction: Any) -> None:
            records = choose()
            transaction.multi()
            self.shards.queue_write(transaction, self.number, records, as_of=as_of)
            self._queue_check(transaction)

        with self.shards.connection.using("write") as client:
            replies = client.transaction(attempt, self._log)
        self._verify(*replies[-3:])

    def _run(self, operation: str, queue: Callable[[Any], object]) -> Sequence[Any]:
        # A full Redis refuses transactions. The check comes last, so it covers the read anyway.
        with self.shards.connection.using(operation) as client:
            pipeline = client.pipeline(transaction=False)
            queue(pipeline)
            self._queue_check(pipeline)
            replies: Sequence[Any] = pipeline.execute()
        self._verify(*replies[-3:])
        return replies[:-3]

    def _queue_scan(self, cursor: int, pipeline: Any) -> None:
        pipeline.hscan(self._values, cursor, count=BATCH)

    def _queue_check(self, pipeline: Any) -> None:
        pipeline.hmget(self._values, HEAD_FIELDS)
        pipeline.xrevrange(self._log, count=1)
        pipeline.xrevrange(self._log, self.position, count=1)

    def _verify(self, fields: Sequence[bytes | None], last_entry: Any, known_entry: Any) -> None:
        head = Head.of(fields)
        flushed = self.head.epoch not in (None, head.epoch)
        if flushed or went_back(self.position, position_of(known_entry)):
            self.needs_recovery = True
            raise DataLostError("Redis lost data while this worker was using it")
        self.head, self.position = head, position_of(last_entry)


def went_back(position: bytes, last_logged: bytes) -> bool:
    """Whether a log has lost `position`, given its latest entry up to there.

    Trimming removes the oldest entries, and so leaves none before a position that it removed.
    """
    return last_logged not in (position, START)
