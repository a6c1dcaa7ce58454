"""What the scheduler knows of whoever sent a request, whatever the protocol."""

import os
from dataclasses import dataclass


def new_request_id() -> str:
    return os.urandom(16).hex()


@dataclass(slots=True)
class Caller:
    arrival: float
    """When the request's first byte came, on `time.perf_counter`'s clock."""
    request_id: str = ""
    gone: bool = False
    """Set by the transport once nobody waits for the answer, so that the work stops."""
    kept_waiting: bool = False
    """Whether the request has waited for the worker: unread, or behind others in the queue."""
    parse_seconds: float = 0.0
