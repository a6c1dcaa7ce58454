"""A lock in a bucket, made of conditional writes. Its holder must keep renewing it."""

import threading
import time
import uuid
from contextlib import suppress

from widerank.buckets import Bucket, Revision
from widerank.errors import BucketError

_NAME = ".lock"
_FREE = b""  # No store can delete an object conditionally, so a free lock is an empty one.
_RENEW_SECONDS = 5.0
_EXPIRY_SECONDS = 30.0
_POLL_SECONDS = 0.2


class Lease:
    """Reentrant. A waiter takes over once it has seen no renewal for `_EXPIRY_SECONDS`, by its own
    clock, so hosts need not agree on the time."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._threads = threading.RLock()
        self._depth = 0
        self._writing = threading.Lock()
        self._held: Revision | None = None
        self._released = threading.Event()

    def __enter__(self) -> None:
        self._threads.acquire()
        self._depth += 1
        try:
            if self._depth == 1:
                self._acquire()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            if self._depth == 1:
                self._release()
        finally:
            self._depth -= 1
            self._threads.release()

    def renew(self) -> None:
        """Raises if another writer has taken over. Call it just before each change."""
        with self._writing:
            self._held = self._held and self._bucket.swap(_NAME, self._held, _token())
            if not self._held:
                raise BucketError(
                    f"this command stalled, and another took over {self._bucket.root}; run it again"
                )

    def _acquire(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            found = self._bucket.read(_NAME)
            if found != seen:
                seen, since = found, time.monotonic()
            is_free = found is None or found.content == _FREE
            if is_free or time.monotonic() - since > _EXPIRY_SECONDS:
                self._held = self._bucket.swap(_NAME, found, _token())
                if self._held:
                    break
            time.sleep(_POLL_SECONDS)
        # Some S3 servers ignore the condition, and there two writers would undo each other's work.
        if overwritten := self._bucket.swap(_NAME, found, _token()):
            self._held = overwritten
            raise BucketError(
                f"the store of {self._bucket.root} ignores conditional writes, which a repository "
                "needs; upgrade it, or use a folder"
            )
        self._released = threading.Event()
        threading.Thread(None, self._keep, "lease", [self._released], daemon=True).start()

    def _keep(self, released: threading.Event) -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(BucketError):  # The holder finds out before its next change.
                self.renew()

    def _release(self) -> None:
        self._released.set()
        with self._writing, suppress(BucketError):  # Then it expires.
            held, self._held = self._held, None
            if held:
                self._bucket.swap(_NAME, held, _FREE)


def _token() -> bytes:
    return uuid.uuid4().hex.encode()
