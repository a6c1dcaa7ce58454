"""An OTLP receiver on loopback, over HTTP and gRPC, that decodes with OpenTelemetry's messages."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as stubs

from tests.support.server import wait_for


def attributes(holder):
    return {pair.key: _plain(pair.value) for pair in holder.attributes}


def _plain(value):
    found = getattr(value, value.WhichOneof("value"))
    return list(map(_plain, found.values)) if value.HasField("array_value") else found


class Collector(stubs.TraceServiceServicer):
    def __init__(self):
        self.exports = exports = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.path == "/v1/traces":
                    exports.append(messages.ExportTraceServiceRequest.FromString(body))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        stubs.add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {
            "http/protobuf": self._http.server_port,
            "grpc": self._grpc.add_insecure_port("127.0.0.1:0"),
        }
        self._grpc.start()

    def Export(self, request, context):  # noqa: N802
        self.exports.append(request)
        return messages.ExportTraceServiceResponse()

    def env(self, protocol="http/protobuf"):
        """The variables that send a server's traces here."""
        return {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }

    def spans(self):
        return [
            span
            for export in self.exports
            for resource in export.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def trace(self, trace_id):
        """Its spans by name, once they have come."""
        return wait_for(
            lambda: {span.name: span for span in self.spans() if span.trace_id.hex() == trace_id}
        )

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0)
