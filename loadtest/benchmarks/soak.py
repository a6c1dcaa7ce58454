"""A long run that watches for failures and for memory that grows."""

from typing import Annotated

import typer

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.processes import GENERATOR_CORE, memory_mb, pinned
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import capacity

_SPELLS = 10
_BODIES = 2_000
_MOST_GROWTH = 0.02


def main(
    model: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    seconds: Annotated[float, typer.Option(min=1)] = 600,
    load: Annotated[float, typer.Option(min=0.01, help="As a multiple of capacity.")] = 0.5,
    size: Annotated[int, typer.Option(min=1, help="Candidates a request.")] = 500,
    budget_ms: options.Budget = 20,
    out: options.Out = options.RESULTS,
) -> None:
    """Soak `widerank serve`, with its defaults, in Poisson load. The exit status is 1 if any
    request got no ranking, or if memory (PSS) grew by 2% after the first tenth of the run."""
    workload, *_ = options.chosen(model, WORKLOADS)
    traffic, results = Traffic(workload.models()), Results(out, "soak")
    summaries, memory, rows, spell = [], [], [], seconds / _SPELLS
    with widerank(workload.models(), name="widerank-soak") as server, pinned(GENERATOR_CORE):
        rate = load * capacity(server, traffic, size, top_k=10)
        title = f"{workload.name}: {rate:.0f} requests/s of {size} candidates"
        for number in range(_SPELLS):
            # New requests each time, so that anything kept for each one shows as growth.
            count = min(_BODIES, round(rate * spell) + 1)
            bodies = traffic.bodies(count, [size], budget_ms=budget_ms, top_k=10)
            summary = offer(server.url, bodies, arrivals([(rate, spell)], number)).summary()
            summaries.append(summary)
            memory.append(memory_mb(server.pid))
            unranked = round((1 - summary.ranked) * summary.requests)
            counts = (number + 1) * spell, summary.requests, unranked, percent(summary.degraded)
            rows.append([*counts, summary.p99_ms, memory[-1], f"{memory[-1] / memory[0] - 1:+.2%}"])
            header = ["second", "requests", "not ranked", "degraded", "p99 ms", "PSS MB", "growth"]
            results.table(title, header, rows)
            results.record(rate=rate, summaries=summaries, memory_mb=memory)
    results.show()
    if any(summary.shed or summary.failed for summary in summaries):
        raise SystemExit("Some requests got no ranking.")
    if memory[-1] >= memory[0] * (1 + _MOST_GROWTH):
        raise SystemExit(f"Memory grew by {_MOST_GROWTH:.0%} or more.")


if __name__ == "__main__":
    typer.run(main)
