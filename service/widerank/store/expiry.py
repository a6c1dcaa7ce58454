"""Live values with a time to live.

A record lists the Unix time at which each such value expires. Every reader applies that by its
own clock, so a value expires on time even while Redis is away, wherever its record was copied.
"""

import math
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from widerank.features.spec import fold
from widerank.features.values import Value

MOST_SECONDS = 10 * 365 * 86_400

_EXPIRES = "widerank:expires"
_MARKER = b'"widerank:expires":{'


def expires(record: bytes | None) -> bool:
    """Whether any of a record's values has a time to live."""
    return record is not None and _MARKER in record


def current_values(record: bytes | None) -> dict[str, Value]:
    """By name, the values that have not expired."""
    if record and _MARKER not in record:
        values: dict[str, Value] = msgspec.json.decode(record)
        return values
    return _parts(record)[0]


def next_expiry(record: bytes | None) -> float:
    return min(_parts(record)[1].values(), default=math.inf) if expires(record) else math.inf


def unexpired(record: bytes | None) -> bytes | None:
    """The record without the values that have expired. None if that leaves none."""
    return _encoded(*_parts(record)) if expires(record) else record


def with_expiry(record: bytes | None, deadline: float) -> bytes | None:
    """For a new record. All its values expire at `deadline`."""
    values = current_values(record)
    return _encoded(values, dict.fromkeys(values, round(deadline, 3)))


def patched(record: bytes | None, patch: bytes | None) -> bytes | None:
    """A record with another's values over it. Each value keeps the expiry that it came with."""
    values, deadlines = _parts(record)
    named = set(map(fold, msgspec.json.decode(patch or b"{}")))
    new_values, new_deadlines = _parts(patch)
    kept = {name: value for name, value in values.items() if fold(name) not in named}
    deadlines = {name: deadline for name, deadline in deadlines.items() if name in kept}
    return _encoded(kept | new_values, deadlines | new_deadlines)


def _parts(record: bytes | None) -> tuple[dict[str, Value], dict[str, float]]:
    """The values that have not expired, and the deadlines of those that will."""
    values: dict[str, Any] = msgspec.json.decode(record) if record else {}
    deadlines, now = {}, time.time()
    for name, deadline in values.pop(_EXPIRES, {}).items():
        if deadline > now:
            deadlines[name] = deadline
        else:
            values.pop(name, None)
    return values, deadlines


def _encoded(values: Mapping[str, Value], deadlines: Mapping[str, float]) -> bytes | None:
    record = {**values, _EXPIRES: deadlines} if deadlines else values
    return msgspec.json.encode(record) if values else None
