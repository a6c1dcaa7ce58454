"""widerank and its peers under more load than they can score."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated

import msgspec
import numpy as np
import typer

from loadtest.benchmarks.reference.contenders import CONTENDERS, Contender
from loadtest.benchmarks.reference.models import WORKLOADS, Workload
from loadtest.benchmarks.reference.setups import SETUPS, SLACK, Setup
from loadtest.harness import options
from loadtest.harness.answers import Answer
from loadtest.harness.apis import Api
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.outcomes import Outcomes, Summary, share
from loadtest.harness.processes import pinned, resident_mb
from loadtest.harness.results import Results, percent, shown
from loadtest.harness.servers import NO_BUDGET_MS, Server
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import capacity

_CANDIDATES = 200_000  # In all the distinct requests together.
_TOP = 10
_CALM_LOAD, _CALM_SECONDS = 0.5, 1
_NORMAL_RUN = 20


class Point(msgspec.Struct, frozen=True):
    """An answer is good if it is ranked, and comes within 1.25 times the budget."""

    server: str
    load: float
    """As a multiple of widerank's capacity, or of the peer's that `--of-peer` names."""
    rate: float
    summary: Summary
    good: float
    good_rate: float
    kept: float | None
    """The share of the true top 10 in good answers."""
    recovery_seconds: float | None
    """From the end of an overload until 20 requests in a row are fully scored within budget."""
    peak_mb: float


@dataclass(frozen=True)
class Experiment:
    workload: Workload
    setup: Setup
    api: Api
    traffic: Traffic
    size: int
    budget_ms: float
    seconds: float
    capacity: float
    bodies: list[bytes]
    truths: list[Answer]

    def point(self, server: Server, load: float) -> Point:
        rate = load * self.capacity
        calm = [(_CALM_LOAD * self.capacity, _CALM_SECONDS)] if load > 1 else []
        with pinned(self.setup.generator_cores), resident_mb(server.pid) as memory:
            whole = offer(
                server.url, self.bodies, arrivals([(rate, self.seconds), *calm]), api=self.api
            )
        loaded = whole.between(0, self.seconds)
        good = loaded.within(SLACK * self.budget_ms)
        kept = [self._kept(loaded, request) for request in np.flatnonzero(good)]
        print(f"{server.name} at {shown(rate)}/s: {percent(share(good))} good", flush=True)
        return Point(
            server=server.name,
            load=load,
            rate=rate,
            summary=loaded.summary(),
            good=share(good),
            good_rate=len(kept) / self.seconds,
            kept=fmean(kept) if kept else None,
            recovery_seconds=self._recovery(whole.between(self.seconds)),
            peak_mb=max(memory),
        )

    def peer_points(self, peer: Contender, loads: list[float]) -> Iterator[Point]:
        """At half and all of its own capacity, and then at the rates that widerank was offered."""
        with peer.serve(self.workload) as server:
            most = capacity(server, self.traffic, self.size, top_k=_TOP) / self.capacity
            yield self.point(server, most / 2)
            yield self.point(server, most)
        for load in loads:
            # A peer would still be working through the last load's queue, so it starts afresh.
            with peer.serve(self.workload) as server:
                server.rank(self.bodies[0])
                yield self.point(server, load)

    def _kept(self, outcomes: Outcomes, request: int) -> float:
        """A fully scored answer is that server's own truth, whatever its precision."""
        answer = outcomes.answer(request)
        truth = answer if answer.scored == self.size else self.truths[outcomes.body[request]]
        return answer.kept(truth, _TOP)

    def _recovery(self, calm: Outcomes) -> float | None:
        normal = calm.within(self.budget_ms) & ~calm.degraded
        for first in range(len(normal) - _NORMAL_RUN + 1):
            if normal[first : first + _NORMAL_RUN].all():
                return float(calm.due[first] - self.seconds)
        return None


def _tabulate(results: Results, title: str, points: list[Point]) -> None:
    header = ["server", "load", "offered/s", "fully scored", "shed", "failed", "p50 ms", "p99 ms"]
    header += [
        "ranked in time",
        "good",
        "good/s",
        "of peak",
        "top 10 kept",
        "recovery s",
        "peak RSS MB",
        "late ms",
    ]
    rows = []
    for point in points:
        summary = point.summary
        peak = max(other.good_rate for other in points if other.server == point.server)
        never = "none in 1" if point.load > 1 else None
        rows.append(
            [
                *(point.server, f"{point.load:.2g}x", point.rate),
                *map(percent, (summary.ranked - summary.degraded, summary.shed, summary.failed)),
                *(summary.p50_ms, summary.p99_ms),
                percent(point.good / summary.ranked if summary.ranked else None),
                *(percent(point.good), point.good_rate),
                *map(percent, (point.good_rate / peak if peak else None, point.kept)),
                never if point.recovery_seconds is None else point.recovery_seconds,
                *(point.peak_mb, summary.lateness_p99_ms),
            ]
        )
    results.table(title, header, rows)
    results.record(points=points)


def _draw(results: Results, title: str, points: list[Point], budget_ms: float) -> None:
    with results.chart(title, 3) as (latency, kept, good):
        for name in dict.fromkeys(point.server for point in points):
            line = sorted((p for p in points if p.server == name), key=lambda p: p.rate)
            rates = [point.rate for point in line]
            latency.plot(rates, [p.summary.p99_ms or np.nan for p in line], "o-", label=name)
            kept.plot(rates, [100 * p.good * (p.kept or 0) for p in line], "o-")
            good.plot(rates, [p.good_rate for p in line], "o-")
        latency.axhline(budget_ms, color="gray", linestyle=":", label="budget")
        latency.set(title="p99 of ranked answers, ms (given up at 2,000)", yscale="log")
        latency.legend(frameon=False)
        kept.set(title="True top 10 kept, % (0 if late or shed)", ylim=(-3, 103))
        good.set(title=f"Ranked answers within {SLACK * budget_ms:g} ms, per second")
        for panel in (latency, kept, good):
            panel.set(xlabel="offered requests/s", xlim=(0, None))
            panel.title.set_fontsize("medium")


def main(
    model: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    setup: Annotated[str, typer.Option(help=f"One of {', '.join(SETUPS)}.")] = "default",
    api: Api = Api.V1,
    peers: Annotated[str, typer.Option(help="Such as mlserver,mlserver-int8.")] = "",
    loads: Annotated[str, typer.Option(help="Multiples of the capacity.")] = "0.5,1,1.5,2,5",
    of_peer: Annotated[str, typer.Option(help="Take this peer's capacity, not widerank's.")] = "",
    size: Annotated[int, typer.Option(min=_TOP, help="Candidates a request.")] = 500,
    budget_ms: options.Budget = 50,
    seconds: Annotated[float, typer.Option(min=0.5, help="At each load.")] = 10,
    out: options.Out = options.RESULTS,
) -> None:
    """Offer Poisson load at multiples of what widerank can fully score."""
    workload, chosen = options.chosen(model, WORKLOADS)[0], options.chosen(setup, SETUPS)[0]
    others = options.chosen(peers, CONTENDERS) if peers else []
    if (others or of_peer) and (setup, api) != ("one-core", Api.V1):
        raise typer.BadParameter("peers serve /v1/rank on one core; add --setup one-core")
    multiples = list(map(float, loads.split(",")))
    traffic, results, points = Traffic(workload.models()), Results(out, "overload"), []
    requests = [traffic.request(size, top_k=_TOP) for _ in range(_CANDIDATES // size)]
    bodies, unbudgeted = (
        [traffic.encode(request | {"budget_ms": budget}, api) for request in requests]
        for budget in (budget_ms, NO_BUDGET_MS)
    )
    title = f"{workload.name}, {size} candidates, {budget_ms:g} ms budget, {api.path}, {setup}"

    with chosen.serve(workload) as server:
        truths = [server.rank(body, api) for body in unbudgeted]
        most = chosen.capacity(server, traffic, size, api)
        if of_peer:
            with options.chosen(of_peer, CONTENDERS)[0].serve(workload) as yardstick:
                most = capacity(yardstick, traffic, size, top_k=_TOP)
        results.record(capacity=most, seconds=seconds)
        experiment = Experiment(
            workload, chosen, api, traffic, size, budget_ms, seconds, most, bodies, truths
        )
        for load in multiples:
            points.append(experiment.point(server, load))
            _tabulate(results, title, points)
    for peer in others:
        for point in experiment.peer_points(peer, multiples):
            points.append(point)
            _tabulate(results, title, points)
    _draw(results, title, points, budget_ms)
    results.show()


if __name__ == "__main__":
    typer.run(main)
