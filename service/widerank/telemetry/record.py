"""What the access log and a trace say about one request, whatever its protocol."""

from dataclasses import dataclass
from datetime import UTC, datetime
from time import perf_counter

import msgspec
from msgspec import UNSET, UnsetType

from widerank.ranking.result import Result
from widerank.scheduling.caller import Caller
from widerank.scheduling.job import Timings


@dataclass(slots=True)
class RequestRecord(Caller):
    key_name: str = ""
    model: str = ""
    """The chosen model's `given_name`."""
    result: Result | None = None
    timings: Timings | None = None
    error_code: str | None = None
    """Never an error's message, which may quote a value."""
    trace_id: str = ""
    parent_span_id: str = ""


class AccessLine(msgspec.Struct, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str
    path: str
    status: int
    error: str | None
    ms: float
    version: int | None
    candidates: int | None
    scored: int | None
    model: str | UnsetType
    key: str | UnsetType
    trace_id: str | UnsetType


def access_line(record: RequestRecord, route: str, status: int) -> AccessLine:
    """For `LogWriter.put`, once a request has been answered. `status` is HTTP's.

    `route` names the endpoint, and is empty if there is none. It must not be a client's text.
    """
    result = record.result if status == 200 else None
    return AccessLine(
        datetime.now(UTC),
        "info" if status < 400 else "warning",
        "request",
        record.request_id,
        route or "(unknown)",
        status,
        record.error_code,
        int((perf_counter() - record.arrival) * 1e6) / 1000,
        result.ranking.version if result else None,
        result.size if result else None,
        result.ranking.scored if result else None,
        record.model or UNSET,
        record.key_name or UNSET,
        record.trace_id or UNSET,
    )
