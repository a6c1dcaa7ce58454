"""Training's speed and memory as logs and tables grow."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import movielens
from loadtest.benchmarks.reference.log import skewed
from loadtest.harness import options
from loadtest.harness.results import Figures, Results
from loadtest.harness.trainers import train_deepctr, train_widerank

_FOLDER = WORK / "training"
_ONE_EPOCH = {"epochs": 1, "batch_size": 4096, "precision": "fp32"}
_PEERS_NETWORK = {"model": "dcn-v2", "embedding_dim": 16, "hidden": [400] * 3, "cross_layers": 3}
_VALID_ROWS = 2_000
_TABLE_FEATURES = 10
_SMALL_VOCABULARY = 1_000
_NUMBERS, _CATEGORIES, _VOCABULARY = 13, 26, 5_000

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sizes:
    steps: int
    table_rows: int
    log_rows: int


def speed(sizes: Sizes) -> Figures:
    """Both toolkits take the same steps over the same MovieLens rows."""
    split, folder = movielens("random"), _FOLDER / "speed"
    folder.mkdir(parents=True, exist_ok=True)
    log, valid = folder / "train.csv", folder / "valid.csv"
    pl.read_csv(split.train).head(sizes.steps * _ONE_EPOCH["batch_size"]).write_csv(log)
    pl.read_csv(split.valid).head(_VALID_ROWS).write_csv(valid)
    arguments = [log, "--users", split.users, "--items", split.items, "--valid", valid]
    config = {"data": {"label": "label"}, "model": _ONE_EPOCH | _PEERS_NETWORK}
    ours = train_widerank(folder, arguments, config).rows_per_second
    peer, _ = train_deepctr(folder / "deepctr", [*arguments, "--epochs", 1])
    yield "DCN-V2 at the peers' size, widerank: rows/s", ours
    yield "DeepCTR-Torch: rows/s", peer.rows_per_second
    yield "widerank / DeepCTR-Torch", ours / peer.rows_per_second


def table(sizes: Sizes) -> Figures:
    """The default model on two logs of one length. In the second, every value is distinct."""
    rows, rates = sizes.table_rows // _TABLE_FEATURES, []
    names = [f"category_{index}" for index in range(_TABLE_FEATURES)]
    feature = {"kind": "category", "min_count": 1, "allow_leak": True}
    config = {
        "data": {"label": "label"},
        "features": dict.fromkeys(names, feature),
        "model": _ONE_EPOCH | {"search_crosses": False},
    }
    for values in (_SMALL_VOCABULARY, rows):

        def draw(rng: np.random.Generator, count: int, values: int = values) -> Columns:
            return {name: rng.permutation(rows)[:count] % values for name in names}

        log = _log(f"table-{values}-{rows}", rows, draw)
        valid = _log(f"table-{values}-valid", min(rows, _VALID_ROWS), draw)
        trained = train_widerank(_FOLDER / "table", [log, "--valid", valid], config)
        rates.append(trained.rows_per_second)
        yield f"a table of {values * _TABLE_FEATURES:,} rows: rows/s", rates[-1]
    yield "large table / small table", rates[1] / rates[0]


def memory(sizes: Sizes) -> Figures:
    """The default model, for one epoch, on a log like Criteo's: 13 numbers and 26 categories."""

    def draw(rng: np.random.Generator, count: int) -> Columns:
        categories = {f"category_{i}": skewed(rng, _VOCABULARY, count) for i in range(_CATEGORIES)}
        numbers = {f"number_{i}": rng.lognormal(2, 1, count).round(2) for i in range(_NUMBERS)}
        return categories | numbers

    rows, peaks = sizes.log_rows // 20, []
    files = [_log(f"wide-{rows}-{part}", rows, draw) for part in range(20)]
    config = {"data": {"label": "label"}, "model": {"epochs": 1}}
    for logs in (files[:2], files):
        finished = train_widerank(_FOLDER / "memory", logs, config).finished
        peaks.append(finished.peak_mb)
        yield f"{rows * len(logs):,} rows of 39 features: peak RSS, MB", finished.peak_mb
        yield f"{rows * len(logs):,} rows of 39 features: seconds", finished.seconds
    yield "peak with ten times the rows / peak", peaks[1] / peaks[0]


def _log(name: str, rows: int, draw: Callable[[np.random.Generator, int], Columns]) -> Path:
    """A cached file of drawn columns, in which the first three decide the label."""
    file, draft = WORK / "data" / f"{name}.parquet", WORK / "data" / f"{name}.draft"
    if not file.exists():
        rng = np.random.default_rng(list(name.encode()))
        columns = draw(rng, rows)
        logits = sum(np.sin(column) for column in list(columns.values())[:3]) - 1
        frame = pl.DataFrame(columns).with_columns(pl.col(pl.Int64).cast(pl.String) + "v")
        file.parent.mkdir(parents=True, exist_ok=True)
        frame.with_columns(label=(rng.logistic(size=rows) < logits).view("i1")).write_parquet(draft)
        draft.rename(file)
    return file


CHECKS = {check.__name__: check for check in (speed, table, memory)}


def main(
    checks: Annotated[str, typer.Option(help=f"Any of {', '.join(CHECKS)}.")] = "all",
    steps: Annotated[int, typer.Option(min=2, help="For speed: batches of 4,096.")] = 100,
    table_rows: Annotated[int, typer.Option(min=100_000, help="For table.")] = 10_000_000,
    log_rows: Annotated[int, typer.Option(min=20_000, help="For memory.")] = 20_000_000,
    out: options.Out = options.RESULTS,
) -> None:
    """Measure rows/s beside DeepCTR-Torch, rows/s with a large table, and peak memory."""
    sizes, results = Sizes(steps, table_rows, log_rows), Results(out, "training-scale")
    for check in options.chosen(checks, CHECKS):
        results.figures(check.__name__, check(sizes))
    results.show()


if __name__ == "__main__":
    typer.run(main)
