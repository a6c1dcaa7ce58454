"""Public logs as they are published, outcome columns and all, beside a choice of their columns.

KuaiRand-Pure is by Gao et al. (2022), under CC BY-SA 4.0. EB-NeRD is by Kruse et al. (2024).
"""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated

import msgspec
import polars as pl
import typer

from loadtest import WORK
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, run
from loadtest.harness.results import Results
from loadtest.harness.trainers import train_widerank


@dataclass(frozen=True)
class Published:
    train: str
    test: str
    roles: dict[str, str]
    """The label, id and time options."""
    chosen: tuple[str, ...]
    """The features that someone who knows the log would choose."""
    outcomes: tuple[str, ...]
    """Removed from the test rows, since no request could send them."""


LOGS = {
    "kuairand": Published(
        "val.parquet",
        "test.parquet",
        {"label": "long_view", "item_id": "video_id", "time": "time_ms"},
        ("tab", "hourmin", "author_id", "tag", "duration_ms"),
        (
            *("is_click", "is_like", "is_follow", "is_comment", "is_forward", "is_hate"),
            *("play_time_ms", "profile_stay_time", "comment_stay_time", "is_profile_enter"),
            *("watch_ratio", "finish", "like", "long_watch", "is_positive"),
        ),
    ),
    "ebnerd": Published(
        "behaviors_train.parquet",
        "behaviors_val.parquet",
        {
            "label": "article_ids_clicked",
            "item_id": "article_ids_inview",
            "time": "impression_time",
        },
        ("device_type", "is_subscriber"),
        ("read_time", "scroll_percentage", "next_read_time", "next_scroll_percentage"),
    ),
}


class Run(msgspec.Struct, frozen=True):
    columns: str
    seed: int
    auc: float
    outcomes_kept: list[str]


def _measure(name: str, folder: Path, columns: str, seed: int) -> Run:
    log, work = LOGS[name], WORK / "published" / f"{name}-{columns}-{seed}"
    settings = log.roles | ({"only": list(log.chosen)} if columns == "chosen" else {})
    trained = train_widerank(work, [folder / log.train, "--seed", seed], {"data": settings})
    pl.read_parquet(folder / log.test).drop(log.outcomes).write_parquet(work / "test.parquet")
    command = [*WIDERANK, "evaluate", trained.models, work / "test.parquet", "--json"]
    metrics = json.loads(run(command, work / "evaluate.log").output.splitlines()[-1])
    features = [feature.name for feature in trained.manifest.spec.features]
    return Run(columns, seed, metrics["auc"], [key for key in features if key in log.outcomes])


def _row(runs: list[Run]) -> list[object]:
    areas, kept = [result.auc for result in runs], runs[0].outcomes_kept
    return [runs[0].columns, f"{fmean(areas):.4f}", f"{max(areas) - min(areas):.4f}", len(kept)]


def main(
    folders: Annotated[list[Path], typer.Argument(help="Each holds one data set's two files.")],
    seeds: Annotated[int, typer.Option(min=1, help="How many, counting from 0.")] = 3,
    out: options.Out = options.RESULTS,
) -> None:
    """Train on all the published columns and on chosen ones, and test without the outcomes."""
    results, measured = Results(out, "published"), {}
    for folder in folders:
        name = next((key for key, log in LOGS.items() if (folder / log.train).is_file()), None)
        if name is None:
            wanted = " or ".join(log.train for log in LOGS.values())
            raise typer.BadParameter(f"{folder} has no {wanted}")
        measured[name] = [
            [_measure(name, folder.resolve(), columns, seed) for seed in range(seeds)]
            for columns in ("all", "chosen")
        ]
        header = ["columns", "test AUC", "AUC range", "outcomes kept"]
        results.table(name, header, map(_row, measured[name]))
    results.record(runs=measured)
    results.show()


if __name__ == "__main__":
    typer.run(main)
