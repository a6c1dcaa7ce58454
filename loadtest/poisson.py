"""The highest Poisson rate at which a server keeps its budget: `python -m loadtest.poisson`."""

import time
from collections.abc import Callable
from typing import Annotated

import msgspec
import typer

from loadtest.harness import options
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.outcomes import Summary, share
from loadtest.harness.results import Results, percent, shown
from loadtest.harness.traffic import Form, Traffic

_BODIES = 2_000
_IN_TIME = 0.99
_CLOSE_ENOUGH = 1.05
_LOWEST_RATE = 1.0
_REST_SECONDS = 1.0
_HEADER = ["offered/s", "ranked/s", "in budget", "degraded", "shed", "failed", "p50 ms", "p99 ms"]


class Trial(msgspec.Struct, frozen=True):
    rate: float
    achieved: float
    in_budget: float
    passed: bool
    summary: Summary

    def row(self) -> list[object]:
        summary = self.summary
        shares = map(percent, (self.in_budget, summary.degraded, summary.shed, summary.failed))
        times = summary.p50_ms, summary.p99_ms, summary.lateness_p99_ms
        return [self.rate, self.achieved, *shares, *times, "pass" if self.passed else "miss"]


def highest_rate(passes: Callable[[float], bool], start: float, most: float) -> float | None:
    """Double or halve until one rate passes and another misses, then bisect to within 5%."""
    passed, missed, rate = None, None, min(start, most)
    while True:
        passed, missed = (rate, missed) if passes(rate) else (passed, rate)
        if passed is None:
            if (rate := rate / 2) < _LOWEST_RATE:
                return None
        elif passed >= most or (missed and missed <= passed * _CLOSE_ENOUGH):
            return passed
        else:
            rate = (passed + missed) / 2 if missed else min(2 * passed, most)


def main(
    models: options.Models,
    host: options.Host = options.LOOPBACK,
    api_key: options.ApiKey = None,
    rate: Annotated[float, typer.Option(min=_LOWEST_RATE, help="The first to try.")] = 100,
    search: Annotated[bool, typer.Option(help="Without it, only --rate is tried.")] = True,
    max_rate: Annotated[float, typer.Option(min=_LOWEST_RATE, help="The last to try.")] = 10_000,
    seconds: Annotated[float, typer.Option(min=0.1, help="At each rate.")] = 10,
    sizes: options.Sizes = "500",
    form: Annotated[Form, typer.Option(help="How candidates are sent.")] = Form.IDS,
    budget_ms: options.Budget = 20,
    top_k: Annotated[int, typer.Option(min=0)] = 10,
    max_degraded: Annotated[float, typer.Option(help="The share allowed, from 0 to 1.")] = 0.01,
    out: options.Out = options.RESULTS,
) -> None:
    """A rate passes if 99% of its requests get a ranked answer within the budget of when they
    were due, and few enough are degraded. The exit status is 1 if no rate passes."""
    drawn = options.integers(sizes)
    bodies = Traffic(models).bodies(_BODIES, drawn, form, budget_ms=budget_ms, top_k=top_k)
    results, trials = Results(out, "poisson"), []

    def passes(offered: float) -> bool:
        if trials:
            time.sleep(_REST_SECONDS)
        due = arrivals([(offered, seconds)])
        outcomes = offer(host, bodies, due, api_key=api_key, timeout=2 + budget_ms / 1000)
        if (outcomes.status == 401).any():
            raise SystemExit("the server refused the key; pass its own as --api-key")
        summary, in_budget = outcomes.summary(), share(outcomes.within(budget_ms))
        passed = in_budget >= _IN_TIME and summary.degraded <= max_degraded
        achieved = summary.ranked * summary.requests / seconds
        trials.append(Trial(offered, achieved, in_budget, passed, summary))
        print(f"{shown(offered)}/s: {percent(in_budget)} in budget", flush=True)
        header = [*_HEADER, "generator's p99 lateness ms", ""]
        results.table(f"Poisson load, {budget_ms:g} ms budget", header, map(Trial.row, trials))
        results.record(trials=trials)
        return passed

    best = highest_rate(passes, rate, max_rate) if search else rate if passes(rate) else None
    results.record(highest_rate=best)
    results.show()
    if best is None:
        raise SystemExit("No rate that was tried met the limits.")
    print(f"The highest rate that met the limits: {shown(best)} requests/s")


if __name__ == "__main__":
    typer.run(main)
