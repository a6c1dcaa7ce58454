"""Moves connections away from a worker that has too much work.

A connection stays with the worker that accepted it, so one worker can be overloaded while another
is idle. When a client connects again, an idle worker is the first to accept.
"""

from time import perf_counter

from widerank.transports.http.request import RequestInfo

_INTERVAL = 0.02  # Seconds. If every worker is overloaded, reconnecting only adds to the load.


class Rebalancer:
    def __init__(self) -> None:
        self._closed_at = -_INTERVAL

    def should_close(self, info: RequestInfo) -> bool:
        """Whether to close the connection after this answer: a ranking that waited or was cut."""
        busy = info.result and (info.kept_waiting or "budget" in info.result.ranking.degraded)
        if busy and perf_counter() > self._closed_at + _INTERVAL:
            self._closed_at = perf_counter()
            return True
        return False
