"""How closely each compressed model ranks as its exact one does."""

from statistics import fmean
from typing import Annotated

import msgspec
import typer

from loadtest.benchmarks.reference.models import WORKLOADS, Workload
from loadtest.harness import options
from loadtest.harness.answers import Answer
from loadtest.harness.results import Results, percent
from loadtest.harness.traffic import Traffic
from widerank import Ranker

_CANDIDATES = 500


def _row(workload: Workload, requests: int) -> list[object]:
    models = workload.models()
    traffic, rankers = Traffic(models), (Ranker.load(models), Ranker.load(models, exact=True))
    kept, differences = [], []
    for _ in range(requests):
        request = traffic.request(_CANDIDATES)
        served, exact = (
            msgspec.convert(ranker.rank(**request), Answer, from_attributes=True)
            for ranker in rankers
        )
        kept.append(served.kept(exact))
        differences.append(served.largest_difference(exact))
    return [workload.name, percent(fmean(kept)), percent(min(kept)), f"{max(differences):.4f}"]


def main(
    models: Annotated[str, typer.Option(help=f"Any of {', '.join(WORKLOADS)}.")] = "all",
    requests: Annotated[int, typer.Option(min=1, help=f"Of {_CANDIDATES} candidates.")] = 300,
    out: options.Out = options.RESULTS,
) -> None:
    """Compare `Ranker` with `exact=True`, on requests that the compression search never saw."""
    header = ["model", "top 10 kept", "in the worst request", "largest score difference"]
    rows = [_row(workload, requests) for workload in options.chosen(models, WORKLOADS)]
    results = Results(out, "compression")
    results.table("Agreement with the exact model", header, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
