"""What tracing costs a worker, by the share of requests that it samples."""

import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Annotated, ClassVar

import psutil
import typer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.processes import GENERATOR_CORE, pinned
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import HOST, widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import Requests

_OFF, _SILENT = "No tracing", "1% sampled, to a collector that never answers"
_RATIOS = {_OFF: 0, "1% sampled": 0.01, _SILENT: 0.01, "All sampled": 1}
_EXPORT_SECONDS = 1.5


class _Receiver(BaseHTTPRequestHandler):
    """Counts the requests' spans that it is sent, by the path that they are sent to."""

    received: ClassVar[Counter[str]] = Counter()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                self.received[self.path] += sum(not span.parent_span_id for span in scope.spans)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def _variables(ratio: float, port: int) -> dict[str, str]:
    return {
        "OTEL_SDK_DISABLED": "false" if ratio else "true",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{HOST}:{port}/{ratio}",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": str(ratio),
    }


def _cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def _measure(models: Path, size: int, rounds: int) -> list[list[object]]:
    requests, tallies = Requests(Traffic(models), size), defaultdict(list)
    with ExitStack() as stack:
        receiver = stack.enter_context(ThreadingHTTPServer((HOST, 0), _Receiver))
        with pinned(GENERATOR_CORE):
            threading.Thread(target=receiver.serve_forever, daemon=True).start()
        stack.callback(receiver.shutdown)
        silent = stack.enter_context(socket.create_server((HOST, 0)))
        servers = {}
        for place, (name, ratio) in enumerate(_RATIOS.items()):
            port = silent.getsockname()[1] if name == _SILENT else receiver.server_port
            server = widerank(models, name=f"tracing-{place}", env=_variables(ratio, port))
            servers[name] = stack.enter_context(server)
        before = {name: _cpu_seconds(server.pid) for name, server in servers.items()}
        # Sampling everything goes last, since its backlog would take the core from the next server.
        for group in (list(servers)[:-1], list(servers)[-1:]):
            for name in group * rounds:
                tallies[name].append(requests.send(servers[name], seconds=1))
        time.sleep(_EXPORT_SECONDS)
        answered = {name: sum(tally.full for tally in tallies[name]) for name in servers}
        # Unlike a rate, this includes the spans that are sent after a round has ended.
        cpu = {
            name: 1e6 * (_cpu_seconds(server.pid) - before[name]) / answered[name]
            for name, server in servers.items()
        }
    return [
        [
            name,
            median(tally.rate for tally in tallies[name]),
            cpu[name],
            percent(cpu[name] / cpu[_OFF] - 1),
            percent(0 if name == _SILENT else _Receiver.received[f"/{ratio}"] / answered[name]),
        ]
        for name, ratio in _RATIOS.items()
    ]


def main(
    models: Annotated[
        Path | None, typer.Option(help="A repository. Default: the reference workload's.")
    ] = None,
    size: Annotated[int, typer.Option(min=1, help="Candidates. Few are the worst case.")] = 10,
    rounds: Annotated[int, typer.Option(min=1, help="Of one second for each server.")] = 8,
    out: options.Out = options.RESULTS,
) -> None:
    """Load four servers on one core in turn, with an OTLP receiver on the other."""
    results = Results(out, "tracing")
    rows = _measure(models or WORKLOADS["wide-deep"].models(), size, rounds)
    header = ["", "requests/s", "CPU µs a request", "more CPU", "requests whose spans arrived"]
    results.table(f"Tracing, at {size} candidates", header, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
