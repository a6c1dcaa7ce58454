"""gRPC beside HTTP's /v2: Triton's two Python clients send the same tensors to one server."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from statistics import median
from time import perf_counter
from types import ModuleType
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import psutil
import tritonclient.grpc
import tritonclient.http
import typer
from tritonclient.utils import triton_to_np_dtype

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.apis import Api
from loadtest.harness.processes import GENERATOR_CORE
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import HOST, NO_BUDGET_MS, free_port, widerank
from loadtest.harness.traffic import Traffic

_HEADER = [
    *("candidates", "clients", "HTTP requests/s", "gRPC requests/s", "gRPC's share"),
    *("HTTP server CPU, ms", "gRPC server CPU, ms"),
]


class Round(NamedTuple):
    rate: float
    cpu_ms: float
    """The server's, for one request."""


class Sender:
    """Each client has a thread and a connection, and waits for an answer before it sends more."""

    def __init__(self, triton: ModuleType, port: int, bodies: Sequence[bytes]) -> None:
        """`bodies` are JSON for /v2. Their tensors are sent in binary."""
        self._connect = lambda: triton.InferenceServerClient(f"{HOST}:{port}")
        self._requests = [inputs_of(triton, body) for body in bodies]

    def scores(self) -> list[float]:
        with self._connect() as client:
            return client.infer("ranker", self._requests[0]).as_numpy("score").tolist()

    def round(self, server: psutil.Process, clients: int, seconds: float) -> Round:
        cpu, start = sum(server.cpu_times()[:2]), perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            count = sum(pool.map(self._send_until, [start + seconds] * clients))
        rate = count / (perf_counter() - start)
        return Round(rate, (sum(server.cpu_times()[:2]) - cpu) * 1000 / count)

    def _send_until(self, end: float) -> int:
        count, requests = 0, cycle(self._requests)
        with self._connect() as client:
            while perf_counter() < end:
                client.infer("ranker", next(requests)).as_numpy("score")
                count += 1
        return count


def inputs_of(triton: ModuleType, body: bytes) -> list[Any]:
    inputs = []
    for tensor in msgspec.json.decode(body)["inputs"]:
        name, shape, datatype = tensor["name"], tensor["shape"], tensor["datatype"]
        array = np.array(tensor["data"], triton_to_np_dtype(datatype)).reshape(shape)
        inputs.append(triton.InferInput(name, shape, datatype).set_data_from_numpy(array))
    return inputs


def main(
    workload: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    sizes: Annotated[str, typer.Option(help="Candidates in a request.")] = "10,100,500",
    clients: Annotated[str, typer.Option(help="How many send at once.")] = "1,8",
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0.1, help="For each round.")] = 1,
    out: options.Out = options.RESULTS,
) -> None:
    """The server has one core, and the clients share another. Figures are medians of rounds,
    which alternate between the protocols."""
    models, grpc_port = options.chosen(workload, WORKLOADS)[0].models(), free_port()
    traffic, results, rows = Traffic(models), Results(out, "protocols"), []
    os.sched_setaffinity(0, GENERATOR_CORE)
    with widerank(models, "--grpc-port", grpc_port, "--budget-ms", NO_BUDGET_MS) as server:
        process = psutil.Process(server.pid)
        for size in options.integers(sizes):
            bodies = traffic.bodies(100, [size], api=Api.V2)
            over_http = Sender(tritonclient.http, server.port, bodies)
            over_grpc = Sender(tritonclient.grpc, grpc_port, bodies)
            if over_http.scores() != over_grpc.scores():
                raise SystemExit(f"the protocols' scores differ at {size} candidates")
            for count in options.integers(clients):
                pairs = [
                    [sender.round(process, count, seconds) for sender in (over_http, over_grpc)]
                    for _ in range(rounds)
                ]
                http, grpc = (Round(*figures) for figures in np.median(pairs, axis=0).tolist())
                share = percent(median(second.rate / first.rate for first, second in pairs))
                rows.append([size, count, http.rate, grpc.rate, share, http.cpu_ms, grpc.cpu_ms])
                results.table(f"tritonclient over HTTP and gRPC: {workload}", _HEADER, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
