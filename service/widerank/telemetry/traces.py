"""OpenTelemetry traces, set up by the standard `OTEL_*` variables.

No span is open while a request runs. Once it has been answered, its protocol calls

    if tracer.sample(record, traceparent):
        tracer.export(record, "POST /v1/rank", attributes, failed, tracestate)

and another thread makes spans from the timings. So an unsampled request costs one comparison, and
only what is listed here can reach a collector.
"""

import logging
import os
import re
import time
from collections.abc import Mapping
from random import getrandbits
from typing import TYPE_CHECKING, NamedTuple

from widerank.errors import how_to_install
from widerank.telemetry.record import RequestRecord

if TYPE_CHECKING:
    from widerank.telemetry.otlp import Exporter

Attributes = Mapping[str, str | int | list[str]]

# W3C Trace Context: version, trace id, the caller's span id and flags. Later versions may add more.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-|$)"
)
_log = logging.getLogger(__name__)


class Trace(NamedTuple):
    """One request's spans. Times are in seconds."""

    trace_id: str
    parent_span_id: str
    tracestate: str
    name: str
    attributes: Attributes
    failed: bool
    start: float
    duration: float
    stages: Mapping[str, float]


class Tracer:
    def __init__(self, exporter: "Exporter") -> None:
        self._exporter = exporter
        self._follows_caller, ratio = _sampler()
        self._bound = round(ratio * 2**64)

    def sample(self, record: RequestRecord, traceparent: str) -> bool:
        """Whether to export a request. Gives it a trace id if so, or if its caller sent one."""
        # A ratio goes by an id's last 64 bits, as in the SDKs, so that services choose alike.
        if traceparent and (parent := _TRACEPARENT.match(traceparent)):
            record.trace_id, record.parent_span_id, flags = parent.groups()
            if self._follows_caller:
                return bool(int(flags, 16) & 1)
            return int(record.trace_id[16:], 16) < self._bound
        if (last_bits := getrandbits(64)) >= self._bound:
            return False
        record.trace_id = f"{getrandbits(64):016x}{last_bits:016x}"
        return True

    def export(
        self,
        record: RequestRecord,
        name: str,
        attributes: Attributes,
        failed: bool,
        tracestate: str = "",
    ) -> None:
        """`name` and `attributes` are the protocol's, and must hold nothing that a client wrote.
        `failed` says that the fault is the server's."""
        duration = time.perf_counter() - record.arrival
        trace = Trace(
            record.trace_id,
            record.parent_span_id,
            tracestate,
            name,
            {**attributes, **_attributes(record)},
            failed,
            time.time() - duration,
            duration,
            _stages(record),
        )
        self._exporter.put(trace)

    def close(self) -> None:
        """Send what is waiting, but do not wait long for a collector."""
        self._exporter.close()


def open_tracer() -> Tracer | None:
    """None unless the environment names an endpoint for traces."""
    endpoint = _exporter_setting("ENDPOINT")
    disabled = _setting("OTEL_SDK_DISABLED") == "true"
    if not endpoint or disabled or "otlp" not in _setting("OTEL_TRACES_EXPORTER", "otlp"):
        return None
    try:
        from widerank.telemetry.otlp import Exporter

        # Libraries differ in their default protocol, but collectors keep this port for gRPC.
        usual = "grpc" if endpoint.rstrip("/").endswith(":4317") else "http/protobuf"
        return Tracer(Exporter(_exporter_setting("PROTOCOL") or usual))
    except ModuleNotFoundError:
        # Clusters often set the variables for every pod, so this must not stop a server.
        _log.error(
            "OTEL_* names an endpoint, but no traces will be sent without the `otel` extra; %s",
            how_to_install("otel"),
        )
        return None


def _attributes(record: RequestRecord) -> Attributes:
    found: dict[str, str | int | list[str]] = {"widerank.request_id": record.request_id}
    optional = {
        "widerank.model": record.model,
        "widerank.key": record.key_name,
        "error.type": record.error_code,
    }
    found |= {name: value for name, value in optional.items() if value}
    if result := record.result:
        found["widerank.version"] = result.ranking.version
        found["widerank.candidates"] = result.size
        found["widerank.scored"] = result.ranking.scored
        found["widerank.degraded"] = list(result.ranking.degraded)
    return found


def _stages(record: RequestRecord) -> dict[str, float]:
    """As in `widerank_stage_seconds`."""
    if not (record.result and (timings := record.timings)):
        return {}
    work = {
        "encode": timings.encode,
        "first_pass": timings.first_pass,
        "model": timings.model,
        "answer": timings.answer,
    }
    queue = record.result.ranking.took_ms / 1000 - record.parse_seconds - sum(work.values())
    stages = {"parse": record.parse_seconds, "queue": queue, **work}
    return {stage: seconds for stage, seconds in stages.items() if seconds > 0}


def _sampler() -> tuple[bool, float]:
    """Whether a caller's choice is followed, and what share of other requests is sampled."""
    name = _setting("OTEL_TRACES_SAMPLER", "parentbased_always_on")
    root = name.removeprefix("parentbased_")
    ratios = {
        "always_on": "1",
        "always_off": "0",
        "traceidratio": _setting("OTEL_TRACES_SAMPLER_ARG", "1"),
    }
    try:
        if 0 <= (ratio := float(ratios[root])) <= 1:
            return root != name, ratio
    except (KeyError, ValueError):
        pass
    # OpenTelemetry's specification asks for a warning and the default.
    _log.warning(
        "using the sampler parentbased_always_on: OTEL_TRACES_SAMPLER must be always_on, "
        "always_off or traceidratio, perhaps after parentbased_, and its _ARG from 0 to 1"
    )
    return True, 1


def _exporter_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip().lower() or default
