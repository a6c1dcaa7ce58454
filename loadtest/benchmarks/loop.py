"""What logging and drift cost, how fast `dataset` joins, and /v2 beside /v1/rank."""

import shutil
import statistics
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from loadtest import WORK
from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.processes import CORES, GENERATOR_CORE, WIDERANK, pinned, run
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import HOST, NO_BUDGET_MS, Server, widerank
from loadtest.harness.traffic import Traffic
from widerank.repository.repository import Repository

TOP_K = 20

_FOLDER = WORK / "loop"
_CONNECTIONS = 4
_CANDIDATES = 500_000  # In a set of requests: enough that items do not stay in a CPU cache.
_TURN_SECONDS = 0.5
_CLICK_EVERY = 20

Call = tuple[str, bytes, dict[str, str]]


@dataclass
class Case:
    server: Server
    calls: Iterator[Call]

    def rate(self) -> float:
        """Answers a second, closed loop. Any answer but a 200 stops the benchmark."""
        began = time.perf_counter()
        with pinned(GENERATOR_CORE), ThreadPoolExecutor(_CONNECTIONS) as pool:
            answers = sum(pool.map(self._ask_until, [began + _TURN_SECONDS] * _CONNECTIONS))
        return answers / (time.perf_counter() - began)

    def _ask_until(self, end: float) -> int:
        connection, answers = HTTPConnection(HOST, self.server.port), 0
        while time.perf_counter() < end:
            connection.request("POST", *next(self.calls))
            answer = connection.getresponse()
            body = answer.read()
            if answer.status != 200:
                raise SystemExit(f"{self.server.name} answered {answer.status}: {body[:300]!r}")
            answers += 1
        connection.close()
        return answers


def _v1(request: dict[str, Any], **fields: object) -> Call:
    return "/v1/rank", msgspec.json.encode(request | fields | {"budget_ms": NO_BUDGET_MS}), {}


def _v2(request: dict[str, Any], item_id: str, binary: bool) -> Call:
    """The same request in the form that tritonclient sends."""
    tensors, tail = [], b""
    columns = {name: [value] for name, value in request["context"].items()}
    for name, rows in (columns | {item_id: request["candidates"]}).items():
        nested = isinstance(rows[0], list)
        values = [str(value) for value in (rows[0] if nested else rows)]
        tensor = {"name": name, "datatype": "BYTES", "shape": [1] * nested + [len(values)]}
        if binary:
            data = b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, values))
            tail += data
            tensors.append(tensor | {"parameters": {"binary_data_size": len(data)}})
        else:
            tensors.append(tensor | {"data": values})
    parameters = {"budget_ms": NO_BUDGET_MS, "binary_data_output": binary}
    head = msgspec.json.encode({"inputs": tensors, "parameters": parameters})
    headers = {"Inference-Header-Content-Length": str(len(head))} if binary else {}
    return "/v2/models/ranker/infer", head + tail, headers


def _throughputs(cases: dict[str, Case], rounds: int) -> dict[str, list[float]]:
    """Cases take short turns, so that a slow spell of the machine falls on all alike."""
    rates: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, case in cases.items():
            rates[name].append(case.rate())
    return {name: rounds[1:] for name, rounds in rates.items()}


def _join(logs: Path, rows: int) -> list[list[object]]:
    """Time `dataset` on the served impressions, repeated under new request ids up to `rows`."""
    served = [
        line for file in logs.glob("impressions-*") for line in file.read_bytes().splitlines()
    ]
    folder = _FOLDER / "many"
    folder.mkdir()
    with (
        (folder / "impressions-1.jsonl").open("wb") as impressions,
        (folder / "feedback-1.jsonl").open("wb") as feedback,
    ):
        written = 0
        for number, line in enumerate(cycle(served)):
            answer = msgspec.json.decode(line) | {"request_id": f"{number:032x}"}
            impressions.write(msgspec.json.encode(answer) + b"\n")
            shared = {key: answer[key] for key in ("format", "time", "request_id")}
            for item in answer["ids"][::_CLICK_EVERY]:
                feedback.write(msgspec.json.encode(shared | {"id": item, "label": 1}) + b"\n")
            if (written := written + len(answer["ids"])) >= rows:
                break
    table = []
    for name in ("rows.parquet", "rows.csv", "rows.jsonl"):
        command = [*WIDERANK, "dataset", folder, "--out", _FOLDER / name, "--window", "0s"]
        finished = run(command, _FOLDER / "dataset.log")
        if f"Wrote {written:,} rows" not in finished.output:
            raise SystemExit(f"dataset did not write {written:,} rows:\n{finished.output}")
        table.append([name, written, len(served), written / finished.seconds, finished.peak_mb])
        (_FOLDER / name).unlink()
    return table


def main(
    workload: Annotated[str, typer.Option(help="A reference model's name.")] = "wide-deep",
    sizes: Annotated[str, typer.Option(help="Candidates a request.")] = "100,500",
    rounds: Annotated[int, typer.Option(min=1, help="Turns of half a second a case.")] = 10,
    rows: Annotated[int, typer.Option(min=1, help="For `dataset` to join.")] = 1_000_000,
    out: options.Out = options.RESULTS,
) -> None:
    """Each server has one core."""
    models = options.chosen(workload, WORKLOADS)[0].models()
    manifest = Repository(models).open().manifest
    if not manifest.distributions:
        raise SystemExit(f"{models} has no distributions to measure drift against; retrain it")
    results, traffic, logs = Results(out, "loop"), Traffic(models), _FOLDER / "logs"
    shutil.rmtree(_FOLDER, ignore_errors=True)
    costs, protocols = [], []
    with (
        widerank(models, "--no-drift", name="plain") as plain,
        widerank(models, "--log-dir", logs, name="logging") as logging,
    ):
        for size in options.integers(sizes):
            requests = [traffic.request(size) for _ in range(min(2000, _CANDIDATES // size))]
            best, item_id = [_v1(body, top_k=TOP_K) for body in requests], manifest.spec.item_id
            cases = {
                "plain": Case(plain, cycle(best)),
                "logging": Case(logging, cycle(best)),
                "v1": Case(plain, cycle([_v1(body) for body in requests])),
                "binary": Case(plain, cycle([_v2(body, item_id, True) for body in requests])),
                "json": Case(plain, cycle([_v2(body, item_id, False) for body in requests])),
            }
            rates = _throughputs(cases, rounds)
            results.record(**{f"rates_{size}": rates})
            rate = {name: statistics.median(rounds) for name, rounds in rates.items()}
            cost = percent(1 - rate["logging"] / rate["plain"])
            costs.append([size, rate["plain"], rate["logging"], cost])
            shares = [percent(rate[name] / rate["v1"]) for name in ("binary", "json")]
            protocols.append([size, rate["v1"], rate["binary"], rate["json"], *shares])
    results.table(
        f"Logging and drift: requests/s at top_k {TOP_K}",
        ["candidates", "off", "on", "cost"],
        costs,
    )
    results.table(
        "/v2 beside /v1/rank: requests/s, with every score returned",
        ["candidates", "/v1/rank", "/v2 binary", "/v2 JSON", "binary share", "JSON share"],
        protocols,
    )
    results.table(
        f"dataset on {len(CORES)} cores, start-up included, {len(manifest.spec.features)} features",
        ["output", "rows", "requests served", "rows/s", "peak MB"],
        _join(logs, rows),
    )
    shutil.rmtree(_FOLDER)
    results.show()


if __name__ == "__main__":
    typer.run(main)
