"""One model with five heads on KuaiRand, against a model for each label and against peers."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import polars as pl
import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import Split
from loadtest.benchmarks.impression_logs import videos_split
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, run
from loadtest.harness.results import Results
from loadtest.harness.traffic import Traffic
from loadtest.harness.trainers import train_widerank
from loadtest.harness.venvs import installed
from widerank import Ranker
from widerank_export.metrics import auc, spearman

LABELS = ("long_view", "click", "like", "follow")
AMOUNT = "play_time_ms"
FORMULA = f"long_view + click / 2 + 5 * like + 20 * follow + {AMOUNT} / 100000"
ALL_HEADS, ONE_LABEL = "five heads", "one label each"
PEERS = {"mmoe": "torch-rechub MMoE", "ple": "torch-rechub PLE", "lightgbm": "LightGBM Tweedie"}
MODELS = {name: name for name in ("heads", *LABELS, *PEERS)}

_OUTCOMES = {"long_view": "long_view", AMOUNT: AMOUNT} | {name: f"is_{name}" for name in LABELS[1:]}
_PEER_PACKAGES = ("torch-rechub==0.9.0", "torch==2.13.0", "lightgbm==4.7.0", "polars")
_PEER_SCRIPT = Path(__file__).parent / "peers" / "several_goals.py"
_COLUMNS = (*LABELS, "rank correlation", "predicted / actual")


def _folder(model: str, seed: int, signals: bool) -> Path:
    return WORK / "heads" / f"{model}-{seed}{'-signals' * signals}"


def _widerank(split: Split, model: str, seed: int, signals: bool) -> pl.DataFrame:
    """The test rows' predictions, by head, as a server with no feedback gives them."""
    folder = _folder(model, seed, signals)
    heads = {"label": LABELS, "amount": [AMOUNT], "score": FORMULA}
    if model != "heads":
        heads = {"label": model, "ignore": [name for name in (*LABELS, AMOUNT) if name != model]}
    arguments = [split.train, *split.options(), "--seed", seed]
    models = train_widerank(folder, arguments, {"data": heads | {"signals": signals}}).models
    out = folder / "scores.parquet"
    run([*WIDERANK, "score", models, split.test, "--out", out], folder / "score.log")
    columns = {name: f"score_{name}" for name in (*LABELS, AMOUNT)}
    return pl.read_parquet(out).select(**columns if model == "heads" else {model: "score"})


def _peer(split: Split, name: str, seed: int, out: Path) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    python = installed("several-goals", *_PEER_PACKAGES) / "python"
    run([python, _PEER_SCRIPT, split.train.parent, name, seed, out], out.with_name("train.log"))


def _figures(predicted: pl.DataFrame, test: pl.DataFrame) -> dict[str, float]:
    pairs = {
        name: (test[name].to_numpy(), predicted[name].to_numpy()) for name in predicted.columns
    }
    figures = {name: auc(*pair) for name, pair in pairs.items() if name in LABELS}
    if AMOUNT in pairs:
        figures["rank correlation"] = spearman(*pairs[AMOUNT])
        figures["predicted / actual"] = predicted[AMOUNT].sum() / test[AMOUNT].sum()
    return figures


def _row(title: str, measured: dict[str, list[float]]) -> list[object]:
    def cell(values: list[float] | None) -> str | None:
        return f"{fmean(values):.4f} ({max(values) - min(values):.4f})" if values else None

    areas = [fmean(measured[name]) for name in LABELS if name in measured]
    mean = f"{fmean(areas):.4f}" if len(areas) == len(LABELS) else None
    return [title, *(cell(measured.get(name)) for name in _COLUMNS), mean]


def _serving_ms(repositories: list[Path], top_k: int | None) -> list[float]:
    """The median time of each one's `Ranker` over the same requests of 500 candidates, in turn."""
    traffic = Traffic(repositories[0])
    rankers = {Ranker.load(models, threads=1): [] for models in repositories}
    for request in [traffic.request(500) | {"top_k": top_k} for _ in range(500)]:
        for ranker, times in rankers.items():
            began = time.perf_counter()
            ranker.rank(**request)
            times.append(time.perf_counter() - began)
    return [1000 * median(times) for times in rankers.values()]


def main(
    data: Annotated[Path, typer.Argument(help="Has the folder kuairand.")],
    models: Annotated[str, typer.Option(help=f"Any of {', '.join(MODELS)}.")] = "all",
    seeds: Annotated[int, typer.Option(min=1, help="How many, counting from 0.")] = 3,
    signals: Annotated[bool, typer.Option(help="Let widerank derive signals.")] = True,
    resume: Annotated[bool, typer.Option(help="Keep the predictions of an earlier run.")] = False,
    out: options.Out = options.RESULTS,
) -> None:
    """Test AUC of each label, and how well watch time is predicted: the mean (and the range) over
    the seeds. Then the time that five heads and a formula take, beside one head."""
    names, split = options.chosen(models, MODELS), videos_split(data, "kuairand-heads", _OUTCOMES)
    results, test = Results(out, "heads"), pl.read_parquet(split.test)
    measured: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in range(seeds):
        for name in names:
            file = _folder(name, seed, signals and name not in PEERS) / "predicted.parquet"
            if not (resume and file.exists()):
                if name in PEERS:
                    _peer(split, name, seed, file)
                else:
                    _widerank(split, name, seed, signals).write_parquet(file)
            title = PEERS.get(name) or (ALL_HEADS if name == "heads" else ONE_LABEL)
            predicted = pl.read_parquet(file)
            for figure, value in _figures(predicted, test).items():
                measured[title][figure].append(value)
            rows = [_row(*entry) for entry in measured.items()]
            results.table("Test rows", ["", *_COLUMNS, "mean AUC"], rows)
            results.record(measured=measured)
    if {LABELS[0], "heads"} <= {*names}:
        repositories = [_folder(name, 0, signals) / "repository" for name in (LABELS[0], "heads")]
        times = {top_k: _serving_ms(repositories, top_k) for top_k in (20, None)}
        rows = [[top_k or "all", one, five, five / one] for top_k, (one, five) in times.items()]
        results.table("ms for 500 candidates", ["returned", "one head", ALL_HEADS, "ratio"], rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
