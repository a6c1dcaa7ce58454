"""widerank beside other servers, on the same trained weights."""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean, median
from typing import Annotated

import msgspec
import typer

from loadtest.benchmarks.peers.plain_model import PlainModel
from loadtest.benchmarks.reference.contenders import CONTENDERS, Contender
from loadtest.benchmarks.reference.models import WORKLOADS, Workload
from loadtest.benchmarks.reference.plain import plain_graph
from loadtest.harness import options
from loadtest.harness.answers import Answer
from loadtest.harness.processes import SERVER_CORE, pinned
from loadtest.harness.results import Results, percent, shown
from loadtest.harness.servers import Server
from loadtest.harness.traffic import Form, Traffic
from loadtest.harness.wrk import Requests
from widerank import Ranker

CASES = {
    str(size) if form is Form.IDS else f"{size}-{form}": (size, form)
    for size in (10, 100, 500, 5000)
    for form in Form
}
BARE = {"bare onnxruntime": "fp32", "bare onnxruntime, int8": "int8"}

_CHECKED_CANDIDATES = 2_500
_FP32_TOLERANCE = 1e-4
_LEAST_KEPT = 0.8

Samples = dict[str, dict[str, list[float]]]
"""By case and then by contender, a figure for each round."""


@dataclass(frozen=True)
class Plan:
    contenders: list[Contender]
    cases: list[str]
    timed: list[str]
    rounds: int
    seconds: int


class Comparison:
    """One model's figures, as they come in."""

    def __init__(self, workload: Workload, plan: Plan, results: Results) -> None:
        self._workload, self._plan, self._results = workload, plan, results
        self._rates: Samples = defaultdict(lambda: defaultdict(list))
        self._latencies: Samples = defaultdict(lambda: defaultdict(list))
        self._differences: dict[str, list[float]] = defaultdict(list)
        self._kept: dict[str, list[float]] = defaultdict(list)
        self._uncounted: dict[str, int] = defaultdict(int)

    def measure(self) -> None:
        workload, plan = self._workload, self._plan
        traffic, exact = Traffic(workload.models()), Ranker.load(workload.models(), exact=True)
        bare = {name: PlainModel(plain_graph(workload, kind)) for name, kind in BARE.items()}
        self._results.record(trials=exact.engine.version.manifest.trials)
        with ExitStack() as stack:
            servers = [stack.enter_context(peer.serve(workload)) for peer in plan.contenders]
            for case in plan.cases:
                requests = Requests(traffic, *CASES[case])
                self._check(servers, requests, exact)
                for turn in range(plan.rounds):
                    for server in servers[:: -1 if turn % 2 else 1]:
                        self._load(case, server, requests)
                    for name, model in bare.items():
                        milliseconds = _bare_call_ms(model, requests)
                        self._rates[case][name].append(1000 / milliseconds)
                        if case in plan.timed:
                            self._latencies[case][name].append(milliseconds)
                self._write()

    def _check(self, servers: list[Server], requests: Requests, exact: Ranker) -> None:
        """Every server must rank as the exact model does. This also warms each one up."""
        for body in requests.bodies[: min(20, max(2, _CHECKED_CANDIDATES // requests.size))]:
            ranking = exact.rank(**msgspec.json.decode(body))
            truth = msgspec.convert(ranking, Answer, from_attributes=True)
            for server in servers:
                answer = server.rank(body)
                self._differences[server.name].append(answer.largest_difference(truth))
                if requests.size > 10:
                    self._kept[server.name].append(answer.kept(truth))
        for contender in self._plan.contenders:
            name = contender.name
            inexact = (
                contender.precision == "fp32" and max(self._differences[name]) > _FP32_TOLERANCE
            )
            if inexact or fmean(self._kept[name] or [1]) < _LEAST_KEPT:
                raise SystemExit(f"{name} does not rank as the exact model does")

    def _load(self, case: str, server: Server, requests: Requests) -> None:
        tally = requests.send(server, self._plan.seconds)
        self._rates[case][server.name].append(tally.rate)
        self._uncounted[server.name] += tally.other
        if case in self._plan.timed:
            alone = requests.send(server, 1, connections=1)
            self._latencies[case][server.name].append(alone.median_ms)
            self._uncounted[server.name] += alone.other
        print(f"{self._workload.name} {case} {server.name}: {shown(tally.rate)}/s", flush=True)

    def _write(self) -> None:
        results, title = self._results, self._workload.name
        rates, latencies = _medians(self._rates), _medians(self._latencies)
        names = [*(contender.name for contender in self._plan.contenders), *BARE]
        ours = [contender.name for contender in self._plan.contenders if not contender.peer]
        rows = [[name, *(case[name] for case in rates.values())] for name in names]
        for precision in ("fp32", "int8"):
            peers = [c.name for c in self._plan.contenders if c.peer and c.precision == precision]
            for name in ours if peers else ():
                gains = (case[name] / max(map(case.get, peers)) for case in rates.values())
                rows.append([f"{name} / best {precision} peer", *(f"{x:.2f}x" for x in gains)])
        results.table(f"{title}: fully scored requests/s", ["candidates", *rates], rows)
        if latencies:
            rows = [[name, *(case[name] for case in latencies.values())] for name in names]
            for name in ours:
                shares = (case[name] / case[next(iter(BARE))] for case in latencies.values())
                rows.append([f"{name} / bare onnxruntime", *shares])
            results.table(f"{title}: median ms, one connection", ["candidates", *latencies], rows)
        header = ["", "largest score difference", "top 10 kept", "answers not counted"]
        rows = [
            [
                name,
                f"{max(gaps):.1e}",
                percent(fmean(self._kept[name] or [1])),
                self._uncounted[name],
            ]
            for name, gaps in self._differences.items()
        ]
        results.table(f"{title}: agreement with the exact model", header, rows)
        results.record(requests_per_second=self._rates, median_ms=self._latencies)
        results.record(differences=self._differences, kept=self._kept, uncounted=self._uncounted)
        with results.chart(f"{title}: requests/s on one core", len(rates)) as panels:
            for panel, (case, by_name) in zip(panels, rates.items(), strict=True):
                values = [by_name[name] for name in names]
                colours = ["tab:blue" if name in ours else "darkgray" for name in names]
                panel.bar_label(panel.barh(names, values, color=colours), fmt=shown, padding=2)
                panel.set(title=f"{case} candidates", xticks=[], xlim=(0, 1.2 * max(values)))
                panel.invert_yaxis()


def _bare_call_ms(model: PlainModel, requests: Requests) -> float:
    """The median time of the graph alone, on inputs that are already encoded."""
    times: list[float] = []
    with pinned(SERVER_CORE):
        for body in cycle(requests.bodies):
            _, inputs = model.encode(msgspec.json.decode(body))
            began = time.perf_counter()
            model.session.run(None, inputs)
            times.append(time.perf_counter() - began)
            if len(times) >= 3 and sum(times) > 0.4:
                break
    return 1000 * median(times)


def _medians(samples: Samples) -> dict[str, dict[str, float]]:
    return {
        case: {name: median(rounds) for name, rounds in by_name.items()}
        for case, by_name in samples.items()
    }


def main(
    models: Annotated[
        str, typer.Option(help=f"Any of {', '.join(WORKLOADS)}.")
    ] = "wide-deep,dcn,dcn-v2,default",
    servers: Annotated[str, typer.Option(help=f"Any of {', '.join(CONTENDERS)}.")] = "all",
    cases: Annotated[
        str, typer.Option(help=f"Any of {', '.join(CASES)}.")
    ] = "10,100,500,5000,500-inline,500-columns",
    latency: Annotated[str, typer.Option(help="The cases to time on one connection.")] = "500",
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each server gets.")] = 3,
    seconds: Annotated[int, typer.Option(min=1, help="In each turn.")] = 2,
    out: options.Out = options.RESULTS,
) -> None:
    """Compare servers on one core. Each figure is the median of interleaved rounds."""
    names = {case: case for case in CASES}
    plan = Plan(
        options.chosen(servers, CONTENDERS),
        options.chosen(cases, names),
        options.chosen(latency, names),
        rounds,
        seconds,
    )
    for workload in options.chosen(models, WORKLOADS):
        results = Results(out, f"serving-{workload.name}")
        Comparison(workload, plan, results).measure()
        results.show()


if __name__ == "__main__":
    typer.run(main)
