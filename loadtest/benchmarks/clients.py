"""The budget beside clients that retry at once, and beside clients that misbehave."""

import resource
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import typer

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.benchmarks.reference.setups import SETUPS, SLACK, Setup
from loadtest.harness import options
from loadtest.harness.abuse import Abuse, abusing, idling, message, pipelining, sending
from loadtest.harness.apis import Api
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.outcomes import share
from loadtest.harness.processes import pinned, resident_mb
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import NO_BUDGET_MS, Server
from loadtest.harness.traffic import Form, Traffic
from loadtest.harness.wrk import flood

_SIZE = 500
_STEADY_RATE = 200
_LARGE_BYTES = 15 << 20
_OPEN_FILES = 2048

_RETRY_HEADER = ["connections", "ranked/s", "of capacity", "in time", "p99 ms", "shed/s", "failed"]
_ABUSE_HEADER = ["beside", "in budget", "shed", "failed", "p99 ms", "RSS up, MB"]


@dataclass(frozen=True)
class Experiment:
    setup: Setup
    api: Api
    traffic: Traffic
    bodies: list[bytes]
    budget_ms: float
    seconds: int

    def retrying(self, server: Server, connections: int, capacity: float) -> list[object]:
        url, cores = server.url + self.api.path, self.setup.generator_cores
        answers = flood(url, self.bodies, connections, self.seconds, cores)
        latency = np.array(answers.ranked_ms)
        rate = len(latency) / self.seconds
        return [
            *(connections, rate, percent(rate / capacity)),
            percent(share(latency <= SLACK * self.budget_ms)),
            float(np.percentile(latency, 99)) if len(latency) else None,
            *(answers.shed / self.seconds, answers.failed),
        ]

    def beside(self, server: Server, name: str) -> list[object]:
        """What a steady client gets."""
        abuse, cores = ABUSES[name](self), self.setup.generator_cores
        due = arrivals([(_STEADY_RATE, self.seconds)])
        with resident_mb(server.pid) as memory, abusing(server.port, abuse, cores), pinned(cores):
            outcomes = offer(server.url, self.bodies, due, api=self.api)
        summary, in_budget = outcomes.summary(), share(outcomes.within(self.budget_ms))
        shares = map(percent, (in_budget, summary.shed, summary.failed))
        return [name, *shares, summary.p99_ms, max(memory) - memory[0]]

    def message(self, body: bytes, headers: bytes = b"") -> bytes:
        return message(self.api.path, body, headers)

    def large_body(self, **fields: object) -> bytes:
        """15 MiB that is within every limit: 10,000 candidates, each with its own long history."""
        request = self.traffic.request(10_000, Form.INLINE, top_k=10, **fields)
        spare = _LARGE_BYTES - len(self.traffic.encode(request, self.api))
        rows = request["candidates"]
        ids = [row["id"] for row in rows]
        width = spare // sum(len(str(item)) + 3 for item in ids) - 1
        for place, row in enumerate(rows):
            row["history"] = [ids[(place + step) % len(ids)] for step in range(width)]
        request["context"].pop("history", None)
        return self.traffic.encode(request, self.api)


ABUSES: dict[str, Callable[[Experiment], Abuse]] = {
    "large-bodies": lambda run: sending(run.message(run.large_body())),
    "patient-large-bodies": lambda run: sending(
        run.message(run.large_body(budget_ms=NO_BUDGET_MS))
    ),
    "pipelining": lambda run: pipelining(run.message(run.bodies[0])),
    "huge-headers": lambda run: sending(run.message(b"{}", b"a: %b\r\n" % (b"x" * (16 << 20)))),
    "idle-connections": lambda _: idling(3 * _OPEN_FILES),
}


def main(
    setup: Annotated[str, typer.Option(help=f"One of {', '.join(SETUPS)}.")] = "default",
    api: Api = Api.V1,
    connections: Annotated[str, typer.Option(help="That retry, or nothing.")] = "100,300,1000",
    abuses: Annotated[str, typer.Option(help=f"Any of {', '.join(ABUSES)}, or nothing.")] = "all",
    budget_ms: options.Budget = 50,
    seconds: Annotated[int, typer.Option(min=1, help="For each case.")] = 10,
    out: options.Out = options.RESULTS,
) -> None:
    """Requests have 500 candidates. The steady client sends 200 a second."""
    workload, chosen = WORKLOADS["wide-deep"], options.chosen(setup, SETUPS)[0]
    counts = options.integers(connections) if connections else []
    names = options.chosen(abuses, {name: name for name in ABUSES}) if abuses else []
    traffic, results = Traffic(workload.models()), Results(out, "clients")
    bodies = traffic.bodies(400, [_SIZE], api=api, top_k=10, budget_ms=budget_ms)
    experiment = Experiment(chosen, api, traffic, bodies, budget_ms, seconds)
    title = f"{budget_ms:g} ms budget, {api.path}, {setup}"
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # wrk inherits it.

    with chosen.serve(workload, _OPEN_FILES) as server:
        capacity = chosen.capacity(server, traffic, _SIZE, api)
        if rows := [experiment.retrying(server, count, capacity) for count in counts]:
            results.table(f"Retrying at once: {title}", _RETRY_HEADER, rows)
        if rows := [experiment.beside(server, name) for name in names]:
            results.table(f"A steady client: {title}", _ABUSE_HEADER, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
