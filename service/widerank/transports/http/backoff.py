"""Slows down a connection that is shed again and again.

A client that retries at once would otherwise keep the worker busy refusing it. The refusal is
what gets delayed, because a request that was left unread would use up its budget while it waited.
"""

import asyncio
import random
from time import perf_counter

from widerank.transports.errors import RETRY_AFTER_SECONDS

_FIRST_DELAY = 0.005
_LONGEST_DELAY = RETRY_AFTER_SECONDS / 2


class Backoff:
    """For one connection. Its first refusal goes out at once, and each further one later."""

    __slots__ = ("_answered_at", "_delay")

    def __init__(self) -> None:
        self._delay = self._answered_at = 0.0

    def reset(self) -> None:
        self._delay = 0.0

    async def hold(self) -> None:
        """Call it before each refusal."""
        if delay := self.next_delay(perf_counter()):
            await asyncio.sleep(delay)

    def next_delay(self, now: float) -> float:
        """Seconds to hold a refusal back, less any time that the client has waited by itself."""
        # Connections that were refused together should not all come back together.
        delay = max(0.0, self._delay * random.uniform(0.5, 1.5) - (now - self._answered_at))
        self._delay = min(2 * self._delay or _FIRST_DELAY, _LONGEST_DELAY)
        self._answered_at = now + delay
        return delay
