"""Sends traces to a collector, from a thread of its own. Only this file needs the `otel` extra."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from importlib.metadata import version
from itertools import chain
from random import getrandbits

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from widerank.telemetry.traces import Trace

_MOST_WAITING = 8192
_BATCH = 128
"""Both count requests."""
_PAUSE_SECONDS = 1
_CLOSING_SECONDS = 1
_MOST_TRACESTATE = 512  # Characters. W3C Trace Context lets a longer one be dropped.
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_log = logging.getLogger(__name__)


class Exporter:
    """The SDK's own batching would hold the GIL for milliseconds at a time, and wait for 30 s at
    shutdown for a collector that is down."""

    def __init__(self, protocol: str) -> None:
        self._client, self._protocol = _client(protocol), protocol
        self._failing = False
        defaults = {"service.name": "widerank", "service.version": version("widerank")}
        self._resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("widerank", version("widerank"))
        self._waiting: deque[Trace] = deque()
        self._dropped = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="traces", daemon=True)
        self._thread.start()
        # It warns of each bad `tracestate` header, and quotes it.
        logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)

    def put(self, trace: Trace) -> None:
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(trace)
        else:
            self._dropped += 1

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        while not self._closing.wait(_PAUSE_SECONDS):
            self._send_waiting()
        self._send_waiting()

    def _send_waiting(self) -> None:
        # Only those that wait now. Following new arrivals would send them in tiny batches.
        for left in range(len(self._waiting), 0, -_BATCH):
            traces = [self._waiting.popleft() for _ in range(min(left, _BATCH))]
            try:
                self._send(_Batch(chain.from_iterable(map(self._spans, traces))))
            except Exception:
                _log.exception("could not export traces")
            if dropped := self._dropped:
                self._dropped -= dropped
                _log.warning("dropped %d traces; check the collector, or sample fewer", dropped)

    def _send(self, spans: list[ReadableSpan]) -> None:
        failed = self._client.export(spans) is SpanExportResult.FAILURE
        if failed and not self._failing:  # The client's own messages name no setting.
            _log.error(
                "traces sent by %s do not reach the collector; check OTEL_EXPORTER_OTLP_ENDPOINT, "
                "which starts with http:// or https://, and OTEL_EXPORTER_OTLP_PROTOCOL",
                self._protocol,
            )
        self._failing = failed

    def _spans(self, trace: Trace) -> Iterator[ReadableSpan]:
        """A stage may have run in several turns. Its span has their total length."""
        time.sleep(0)  # Lets the event loop have the GIL.
        trace_id, parent, state = int(trace.trace_id, 16), None, TraceState()
        if trace.parent_span_id:
            parent = SpanContext(trace_id, int(trace.parent_span_id, 16), is_remote=True)
            if 0 < len(trace.tracestate) <= _MOST_TRACESTATE:
                state = TraceState.from_header([trace.tracestate])

        def new_context() -> SpanContext:
            return SpanContext(trace_id, getrandbits(64), False, _SAMPLED, state)

        start, request = int(trace.start * 1e9), new_context()
        end = start + int(trace.duration * 1e9)
        yield ReadableSpan(
            trace.name,
            request,
            parent,
            self._resource,
            trace.attributes,
            kind=SpanKind.SERVER,
            status=Status(StatusCode.ERROR if trace.failed else StatusCode.UNSET),
            start_time=start,
            end_time=end,
            instrumentation_scope=self._scope,
        )
        for stage, seconds in trace.stages.items():
            stage_end = min(end, start + int(seconds * 1e9))
            yield ReadableSpan(
                stage,
                new_context(),
                request,
                self._resource,
                start_time=start,
                end_time=stage_end,
                instrumentation_scope=self._scope,
            )
            start = stage_end


class _Batch(list[ReadableSpan]):
    """Lets the event loop have the GIL after each request's spans have been encoded."""

    def __iter__(self) -> Iterator[ReadableSpan]:
        for span in super().__iter__():
            if span.kind is SpanKind.SERVER:
                time.sleep(0)
            yield span


def _client(protocol: str) -> SpanExporter:
    """Either reads its endpoint, headers, certificates and timeout from the environment."""
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    if protocol != "http/protobuf":
        _log.warning("using http/protobuf: the only other OTEL_EXPORTER_OTLP_PROTOCOL is grpc")
    return over_http.OTLPSpanExporter()
