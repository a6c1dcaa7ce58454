"""Each model's accuracy, training time and serving time."""

import json
import time
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import msgspec
import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import SPLITS, Split
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, run
from loadtest.harness.results import Results, percent
from loadtest.harness.traffic import Traffic
from loadtest.harness.trainers import train_deepctr, train_widerank
from widerank import Ranker
from widerank_export.models.settings import ModelName

DEFAULT, PEER = "default", "deepctr"
MODELS = {name: name for name in (DEFAULT, *map(str, ModelName), PEER)}


class Run(msgspec.Struct, frozen=True):
    split: str
    model: str
    seed: int
    auc: float
    logloss: float
    seconds: float
    """Of the whole command."""
    serving_ms: float | None = None
    first_pass_recall: float | None = None


def _measure(split: Split, model: str, seed: int) -> Run:
    folder = WORK / "training" / f"{split.name}-{model}-{seed}"
    arguments = [split.train, *split.options(), "--seed", seed]
    if model == PEER:
        figures, finished = train_deepctr(folder, [*arguments, "--test", split.test])
        return Run(split.name, model, seed, figures.auc, figures.logloss, finished.seconds)
    config = {"data": {"label": "label"}, "model": {} if model == DEFAULT else {"model": model}}
    trained = train_widerank(folder, arguments, config)
    command = [*WIDERANK, "evaluate", trained.models, split.test, "--json"]
    metrics = json.loads(run(command, folder / "evaluate.log").output.splitlines()[-1])
    figures = metrics["auc"], metrics["logloss"], trained.finished.seconds
    serving = _serving_ms(trained.models), trained.manifest.first_pass_recall
    return Run(split.name, model, seed, *figures, *serving)


def _serving_ms(models: Path) -> float:
    """The median time that `Ranker` takes over 500 candidates, on one thread."""
    traffic, ranker, times = Traffic(models), Ranker.load(models, threads=1), []
    for request in [traffic.request(500) for _ in range(200)]:
        began = time.perf_counter()
        ranker.rank(**request)
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


def _row(runs: list[Run]) -> list[object]:
    def mean(name: str) -> float | None:
        values = [getattr(trial, name) for trial in runs]
        return None if None in values else fmean(values)

    areas = [trial.auc for trial in runs]
    accuracy = f"{fmean(areas):.4f}", f"{max(areas) - min(areas):.4f}", f"{mean('logloss'):.4f}"
    times = mean("seconds"), mean("serving_ms")
    return [runs[0].model, len(runs), *accuracy, *times, percent(mean("first_pass_recall"))]


def _write(results: Results, runs: list[Run]) -> None:
    header = ["model", "seeds", "test AUC", "AUC range", "log loss", "training s"]
    header += ["ms for 500 candidates", "top 10 in the first pass's 50"]
    groups: dict[str, dict[str, list[Run]]] = {}
    for trial in runs:
        groups.setdefault(trial.split, {}).setdefault(trial.model, []).append(trial)
    for split, by_model in groups.items():
        results.table(split, header, map(_row, by_model.values()))
    results.record(runs=runs)
    with results.chart("Accuracy and training time", len(groups)) as panels:
        for panel, (split, by_model) in zip(panels, groups.items(), strict=True):
            for model, own in by_model.items():
                panel.scatter([r.seconds for r in own], [r.auc for r in own], label=model)
            panel.set(title=split, xlabel="seconds to train", ylabel="test AUC", xlim=(0, None))
            panel.legend(frameon=False, fontsize="small")


def main(
    data: Annotated[str, typer.Option(help=f"Any of {', '.join(SPLITS)}.")] = "all",
    models: Annotated[str, typer.Option(help=f"Any of {', '.join(MODELS)}.")] = DEFAULT,
    seeds: Annotated[int, typer.Option(min=1, help="How many, counting from 0.")] = 3,
    out: options.Out = options.RESULTS,
) -> None:
    """Train with default settings on MovieLens-1M (random, by-time) and Adult, and evaluate the
    exported model on the test rows. `deepctr` is DeepCTR-Torch's DCN-V2, on MovieLens only."""
    names, results, runs = options.chosen(models, MODELS), Results(out, "training"), []
    splits = [fetch() for fetch in options.chosen(data, SPLITS)]
    for seed in range(seeds):
        for split in splits:
            for model in names:
                if model != PEER or split.users:
                    runs.append(_measure(split, model, seed))
                    print(runs[-1], flush=True)
                    _write(results, runs)
    results.show()


if __name__ == "__main__":
    typer.run(main)
