from typing import Annotated

import typer

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness.options import chosen


def main(
    models: Annotated[str, typer.Argument(help=f"Any of {', '.join(WORKLOADS)}.")] = "all",
    retrain: Annotated[bool, typer.Option(help="Also those that are already there.")] = False,
) -> None:
    """Train the reference workload's models, and print where they are."""
    for workload in chosen(models, WORKLOADS):
        if retrain:
            workload.train()
        print(workload.models())


typer.run(main)
