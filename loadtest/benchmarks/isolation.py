"""Two models in one server: what one's overload does to the other's answers."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Annotated

import msgspec
import numpy as np
import typer
from numpy.typing import NDArray

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.benchmarks.reference.setups import SETUPS
from loadtest.harness import options
from loadtest.harness.apis import Api
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.outcomes import Outcomes, share
from loadtest.harness.processes import pinned
from loadtest.harness.results import Results, percent
from loadtest.harness.traffic import Traffic

_BUSY, _QUIET = "busy", "quiet"
_DISTINCT = 400  # Requests for each model.

_Load = tuple[list[bytes], NDArray[np.float64]]
"""Bodies to send in turn, and when each request is due."""


def _from_two_clients(url: str, steady: _Load, flood: _Load) -> tuple[Outcomes, Outcomes]:
    with ProcessPoolExecutor(1, get_context("fork")) as other:
        flooding = other.submit(offer, url, *flood)
        return offer(url, *steady), flooding.result()


def _from_one_client(url: str, steady: _Load, flood: _Load) -> Outcomes:
    """The steady load's outcomes, when both share one pool of connections, as behind a proxy."""
    due = np.concatenate([steady[1], flood[1]])
    order = due.argsort()
    is_steady = order < len(steady[1])
    bodies = [
        (steady if flag else flood)[0][number % _DISTINCT] for number, flag in enumerate(is_steady)
    ]
    return offer(url, bodies, due[order]).only(is_steady)


def _row(name: str, outcomes: Outcomes, seconds: float, budget_ms: float) -> list[object]:
    summary = outcomes.summary()
    shares = share(outcomes.within(budget_ms)), summary.ranked - summary.degraded, summary.shed
    times = summary.p50_ms, summary.p99_ms, summary.lateness_p99_ms
    return [name, summary.requests / seconds, *map(percent, shares), *times]


def main(
    model: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    setup: Annotated[str, typer.Option(help=f"One of {', '.join(SETUPS)}.")] = "default",
    loads: Annotated[str, typer.Option(help="The busy model's, in capacities.")] = "3",
    quiet_load: Annotated[float, typer.Option(min=0.01, help="The other model's.")] = 0.1,
    size: Annotated[int, typer.Option(min=10, help="Candidates a request.")] = 500,
    budget_ms: options.Budget = 50,
    seconds: Annotated[float, typer.Option(min=0.5, help="At each load.")] = 10,
    out: options.Out = options.RESULTS,
) -> None:
    """Offer one model multiples of what the server can fully score, and another a steady load.

    An answer is in budget if it is ranked, and reaches the client within the budget.
    """
    workload, chosen = options.chosen(model, WORKLOADS)[0], options.chosen(setup, SETUPS)[0]
    traffic, results = Traffic(workload.models()), Results(out, "isolation")
    requests = [traffic.request(size, top_k=10, budget_ms=budget_ms) for _ in range(_DISTINCT)]
    bodies = {
        name: [msgspec.json.encode(request | {"model": name}) for request in requests]
        for name in (_BUSY, _QUIET)
    }
    with chosen.serve(workload, names=[_BUSY, _QUIET]) as server:
        most = chosen.capacity(server, traffic, size, Api.V1)
        steady = bodies[_QUIET], arrivals([(quiet_load * most, seconds)], seed=1)
        with pinned(chosen.generator_cores):
            runs = {"quiet, alone": offer(server.url, *steady)}
            for load in map(float, loads.split(",")):
                flood = bodies[_BUSY], arrivals([(load * most, seconds)])
                quiet, busy = _from_two_clients(server.url, steady, flood)
                runs |= {f"quiet, beside {load:g}x": quiet, f"busy, at {load:g}x": busy}
                runs[f"quiet, from the busy client, {load:g}x"] = _from_one_client(
                    server.url, steady, flood
                )
                runs[f"control: the quiet load sent to the busy model, {load:g}x"] = (
                    _from_two_clients(server.url, (bodies[_BUSY], steady[1]), flood)[0]
                )
    rows = [_row(name, outcomes, seconds, budget_ms) for name, outcomes in runs.items()]
    title = f"{workload.name} twice, {size} candidates, {budget_ms:g} ms budget, {setup}"
    header = [
        "model",
        "offered/s",
        "in budget",
        "fully scored",
        "shed",
        "p50 ms",
        "p99 ms",
        "late ms",
    ]
    results.table(title, header, rows)
    results.record(capacity=most, seconds=seconds)
    results.show()


if __name__ == "__main__":
    typer.run(main)
