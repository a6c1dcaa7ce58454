"""What heads, a formula and rules cost, and how well a formula's top 10 survives overload."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import msgspec
import typer

from loadtest.benchmarks.overload import Experiment
from loadtest.benchmarks.reference.heads import give_heads
from loadtest.benchmarks.reference.models import WORKLOADS, Workload
from loadtest.benchmarks.reference.setups import SETUPS
from loadtest.harness import options
from loadtest.harness.apis import Api
from loadtest.harness.processes import SERVER_CORE, pinned
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import NO_BUDGET_MS, widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import capacity
from widerank import Ranker
from widerank.repository.repository import Repository

_SIZE = 500
_HEADS = {"click": (1, 0), "like": (1.3, -2), "follow": (0.8, -4), "skip": (-1, 0), "watch": (1, 3)}
_FORMULA = "click + 5 * like + 20 * follow - 0.5 * skip + 0.1 * log(1 + watch)"
_BOOSTED = f"({_FORMULA}) * (1 + 0.3 * (item_3 == 'v0'))"
_REORDERING = [{"cap": "item_1", "most": 2}, {"spread": "item_0", "gap": 3}]
# A filter that drops candidates saves the model work, so the worst case is one that drops none.
_RULES = [{"filter": "item_2 != 'none'"}, *_REORDERING]
_DROPPING = [{"filter": "item_2 not in ['v0', 'v1', 'v2']"}, *_REORDERING]

_CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "One head": (1, {}),
    "Five heads and a formula": (5, {"score": _FORMULA}),
    "Filter, cap and spread, dropping none": (1, {"rules": _RULES}),
    "The same, dropping some": (1, {"rules": _DROPPING}),
    "Diversify, by 15 categories": (1, {"rules": [{"diversify": 0.3}]}),
    "Diversify, by 2": (1, {"rules": [{"diversify": 0.3, "by": ["item_0", "item_1"]}]}),
}


def _with_heads(workload: Workload) -> Path:
    copy = workload.folder / "five-heads"
    shutil.rmtree(copy, ignore_errors=True)
    repository = Repository(shutil.copytree(workload.models(), copy))
    give_heads(repository.folder(repository.live()), _HEADS, amounts=("watch",))
    return copy


def _milliseconds(ranker: Ranker, request: dict[str, Any]) -> float:
    began = time.perf_counter()
    ranker.rank(**request)
    return 1000 * (time.perf_counter() - began)


def _costs(results: Results, one: Path, five: Path, count: int) -> None:
    rankers = {1: Ranker.load(one, threads=1), 5: Ranker.load(five, threads=1)}
    traffic, times = Traffic(one), defaultdict(list)
    ruled = [traffic.request(_SIZE, top_k=20, rules=_RULES) for _ in range(1500)]
    with pinned(SERVER_CORE):
        # The first requests decode their items' values; by the last, nearly all have been.
        cold = median([_milliseconds(rankers[1], request) for request in ruled][:20])
        for request in ruled:
            rankers[1].rank(**request | {"rules": [{"diversify": 0.3}], "top_k": 1})
        for top_k in (20, None):
            for _ in range(count):
                for name, (heads, fields) in _CASES.items():
                    request = traffic.request(_SIZE, top_k=top_k, **fields)
                    # Each case gets the CPU's caches as a server that runs only it would.
                    rankers[heads].rank(**traffic.request(_SIZE, top_k=top_k, **fields))
                    times[name, top_k].append(_milliseconds(rankers[heads], request))
    dropping = [traffic.request(_SIZE, rules=_DROPPING) for _ in range(20)]
    dropped = 1 - fmean(rankers[1].rank(**request).scored for request in dropping) / _SIZE
    rows = [[name, *(f"{median(times[name, k]):.3f}" for k in (20, None))] for name in _CASES]
    rows.append(["Filter, cap and spread, on items not read before", f"{cold:.3f}", None])
    title = f"Median ms in Ranker, {_SIZE} candidates; the filter drops {percent(dropped)}"
    results.table(title, ["", "top 20", "all"], rows)


def _overloaded(
    workload: Workload, models: Path, seconds: float, **fields: object
) -> Iterator[list[object]]:
    """A row for each budget, at 1.5 times what one core can fully score."""
    traffic, setup = Traffic(models), SETUPS["one-core"]
    requests = [traffic.request(_SIZE, top_k=10, **fields) for _ in range(1000)]

    def bodies(budget_ms: float) -> list[bytes]:
        return [msgspec.json.encode(request | {"budget_ms": budget_ms}) for request in requests]

    with widerank(models) as server:
        truths = list(map(server.rank, bodies(NO_BUDGET_MS)))
        most = capacity(server, traffic, _SIZE, top_k=10, **fields)
        for budget in (50, 20):
            load = (traffic, _SIZE, budget, seconds, most, bodies(budget), truths)
            point = Experiment(workload, setup, Api.V1, *load).point(server, 1.5)
            summary = point.summary
            shares = (summary.ranked - summary.degraded, summary.shed, point.good, point.kept)
            yield [budget, point.rate, *map(percent, shares)]


def _overload(results: Results, workload: Workload, five: Path, seconds: float) -> None:
    rows = [["One head", *row] for row in _overloaded(workload, workload.models(), seconds)]
    rows += [["Five heads", *row] for row in _overloaded(workload, five, seconds, score=_BOOSTED)]
    header = ["", "budget ms", "offered/s", "fully scored", "shed", "good", "top 10 kept"]
    results.table("At 1.5 times capacity", header, rows)


def main(
    model: Annotated[str, typer.Option(help=f"One of {', '.join(WORKLOADS)}.")] = "wide-deep",
    requests: Annotated[int, typer.Option(min=1, help="Timed for each case.")] = 300,
    seconds: Annotated[float, typer.Option(min=0, help="Of overload, or 0 for none.")] = 5,
    out: options.Out = options.RESULTS,
) -> None:
    """Time formulas and rules on one core, in interleaved rounds."""
    workload, *_ = options.chosen(model, WORKLOADS)
    results, five = Results(out, "rules"), _with_heads(workload)
    _costs(results, workload.models(), five, requests)
    if seconds:
        _overload(results, workload, five, seconds)
    results.show()


if __name__ == "__main__":
    typer.run(main)
