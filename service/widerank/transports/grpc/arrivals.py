"""Gathers the calls that are waiting inside gRPC, so that the scheduler sees them together.

gRPC hands over one call every few rounds of the event loop, and keeps the rest out of sight. If
each were ranked as it came, the scheduler's queue would look empty however long the real one grew,
and nothing would be cut or shed.
"""

import asyncio

from widerank.scheduling.caller import Caller

_ROUNDS = 2
"""Of the event loop, from when gRPC accepts a call until its handler starts."""
_LONGEST_WAIT = 0.005  # Seconds. The newest call may be slow to arrive, or calls may never stop.


class Arrivals:
    def __init__(self) -> None:
        self._newest = 0.0
        self._gathered: asyncio.Event | None = None

    def add(self, caller: Caller) -> None:
        """Call it as soon as a handler starts."""
        self._newest = caller.arrival

    async def gather(self, caller: Caller) -> None:
        """Wait until no further call is right behind this one. Call it once the request has been
        read: gRPC has by then accepted the next call, if there is one."""
        for _ in range(_ROUNDS):
            await asyncio.sleep(0)
        if caller.arrival >= self._newest:
            self._release()
            return
        if self._gathered is None:
            self._gathered = asyncio.Event()
            self._timer = asyncio.get_running_loop().call_later(_LONGEST_WAIT, self._release)
        await self._gathered.wait()

    def _release(self) -> None:
        if self._gathered:
            self._timer.cancel()
            self._gathered.set()
            self._gathered = None
