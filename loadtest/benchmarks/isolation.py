"""Two models in one server: what one's overload does to the other's answers."""

from typing import Annotated

import msgspec
import numpy as np
import typer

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


def _row(name: str, outcomes: Outcomes, seconds: float, budget_ms: float) -> list[object]:
    summary = outcomes.summary()
    shares = share(outcomes.within(budget_ms)), summary.ranked - summary.degraded, summary.shed
    return [name, summary.requests / seconds, *map(percent, shares), summary.p50_ms, summary.p99_ms]


def main(
    model: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    setup: Annotated[str, typer.Option(help=f"One of {', '.join(SETUPS)}.")] = "default",
    loads: Annotated[str, typer.Option(help="The busy model's, in capacities.")] = "0,3",
    quiet_load: Annotated[float, typer.Option(min=0.01, help="The other model's.")] = 0.1,
    size: Annotated[int, typer.Option(min=10, help="Candidates a request.")] = 500,
    budget_ms: options.Budget = 50,
    seconds: Annotated[float, typer.Option(min=0.5, help="At each load.")] = 10,
    control: Annotated[bool, typer.Option(help="Also send both loads to one model.")] = True,
    out: options.Out = options.RESULTS,
) -> None:
    """Offer one model multiples of what the server can fully score, and another a steady load.

    An answer is in budget if it is ranked, and reaches the client within the budget.
    """
    workload, chosen = options.chosen(model, WORKLOADS)[0], options.chosen(setup, SETUPS)[0]
    traffic, results, rows = Traffic(workload.models()), Results(out, "isolation"), []
    requests = [traffic.request(size, top_k=10, budget_ms=budget_ms) for _ in range(_DISTINCT)]
    bodies = {
        name: [msgspec.json.encode(request | {"model": name}) for request in requests]
        for name in (_BUSY, _QUIET)
    }
    rng = np.random.default_rng(0)
    with chosen.serve(workload, names=[_BUSY, _QUIET]) as server:
        most = chosen.capacity(server, traffic, size, Api.V1)
        for load in map(float, loads.split(",")):
            for target in [_QUIET, _BUSY] if control and load else [_QUIET]:
                # One generator sends both, so that it takes no more of the cores than it must.
                due = arrivals([((load + quiet_load) * most, seconds)])
                is_quiet = rng.random(len(due)) < quiet_load / (load + quiet_load)
                sent = [
                    bodies[target if quiet else _BUSY][number % _DISTINCT]
                    for number, quiet in enumerate(is_quiet)
                ]
                with pinned(chosen.generator_cores):
                    outcomes = offer(server.url, sent, due)
                parts = {
                    f"{_QUIET}, beside {load:g}x": is_quiet,
                    f"{_BUSY}, at {load:g}x": ~is_quiet,
                }
                if target == _BUSY:
                    parts = {f"the same {_QUIET} load, sent to the {_BUSY} model": is_quiet}
                for name, part in parts.items():
                    if part.any():
                        rows.append(_row(name, outcomes.only(part), seconds, budget_ms))
    title = f"{workload.name} twice, {size} candidates, {budget_ms:g} ms budget, {setup}"
    header = ["model", "offered/s", "in budget", "fully scored", "shed", "p50 ms", "p99 ms"]
    results.table(title, header, rows)
    results.record(capacity=most, seconds=seconds)
    results.show()


if __name__ == "__main__":
    typer.run(main)
