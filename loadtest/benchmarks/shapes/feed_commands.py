"""Training with each kind of feature, replay, import, forget and policies, at two sizes."""

import shutil
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl
import tomli_w
import torch
import typer

from loadtest import WORK
from loadtest.benchmarks.shapes.feed import MODELS, Feed, config
from loadtest.harness import options
from loadtest.harness.processes import Command, failure
from loadtest.harness.results import Results
from widerank.cli import app

_FOLDER = WORK / "shapes" / "feed-commands"
_IDS = ("user_id", "item_id", "author")


class Network(torch.nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.Embedding(size, 16) for size in sizes)
        layers = [torch.nn.Linear(16 * len(sizes), 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)]
        self.layers = torch.nn.Sequential(*layers, torch.nn.Sigmoid())

    def forward(self, *columns: torch.Tensor) -> torch.Tensor:
        rows = [table(column) for table, column in zip(self.tables, columns, strict=True)]
        return self.layers(torch.cat(rows, 1))


def _train_on(log: Path, settings: dict[str, object]) -> Command:
    (file := _FOLDER / "widerank.toml").write_text(tomli_w.dumps(settings))
    return ["train", log, "--config", file, "--precision", "fp32", "--out", _FOLDER / "models"]


def _train(settings: dict[str, object], feed: Feed) -> Command:
    return _train_on(feed.log(), settings)


def _partitions(feed: Feed) -> Command:
    hours = feed.frame().with_columns(hour=pl.col("timestamp") // 3600)
    hours.write_parquet(lake := _FOLDER / "lake", partition_by="hour")
    return _train_on(lake, config())


def _negatives(feed: Feed) -> Command:
    """With its samples, the log is as long as the others."""
    feed.frame().gather_every(5).drop("click").write_parquet(log := _FOLDER / "positives.parquet")
    return _train_on(log, config(label=[], negatives=4))


def _evaluate(feed: Feed, *more: object) -> Command:
    return ["evaluate", feed.models("signals"), feed.log(month=1), *more]


def _score(feed: Feed, *more: object) -> Command:
    out = _FOLDER / "scored.parquet"
    return ["score", feed.models("signals"), feed.log(month=1), "--out", out, *more]


def _import(feed: Feed) -> Command:
    frame = feed.frame()
    vocabularies = {
        name: {value: index for index, value in enumerate(frame[name].unique().sort(), 1)}
        for name in _IDS
    }
    (file := _FOLDER / "vocabularies.json").write_bytes(msgspec.json.encode(vocabularies))
    torch.manual_seed(0)
    torch.onnx.export(
        Network([1 + len(values) for values in vocabularies.values()]).eval(),
        tuple(torch.zeros(2, dtype=torch.int64) for _ in _IDS),
        model := _FOLDER / "model.onnx",
        input_names=list(_IDS),
        dynamic_axes={name: {0: "rows"} for name in _IDS},
        dynamo=False,
    )
    more = ["--vocabularies", file, "--precision", "fp32", "--out", _FOLDER / "models"]
    return ["import", model, feed.log(), *more]


def _copy(feed: Feed) -> Path:
    return shutil.copytree(feed.models("signals"), _FOLDER / "models")


def _forget(feed: Feed) -> Command:
    """A tenth of the users."""
    (ids := _FOLDER / "ids.txt").write_text("\n".join(f"u{n}" for n in range(feed.rows // 200)))
    return ["forget", "--ids", ids, "--models", _copy(feed)]


def _policy(feed: Feed) -> Command:
    policy = {"score": "click * price", "rules": [{"cap": "author", "most": 2}]}
    (file := _FOLDER / "policy.toml").write_text(tomli_w.dumps(policy))
    return ["models", "policy", _copy(feed), file]


COMMANDS: dict[str, Callable[[Feed], Command]] = {
    "train": partial(_train, config()),
    "train-signals": partial(_train, config(**MODELS["signals"])),
    "train-heads": partial(_train, config(label=["click", "like"], amount="read_s")),
    "train-text": partial(_train, config("title")),
    "train-vector": partial(_train, config("embedding")),
    "train-date": partial(_train, config("published")),
    "train-sequence": partial(_train, config("history")),
    "train-partitions": _partitions,
    "train-negatives": _negatives,
    "evaluate": _evaluate,
    "evaluate-replay": lambda feed: _evaluate(feed, "--replay"),
    "score": _score,
    "score-replay": lambda feed: _score(feed, "--replay"),
    "import": _import,
    "forget": _forget,
    "policy": _policy,
}


def _cpu_seconds(command: Callable[[Feed], Command], rows: int) -> float:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _FOLDER.mkdir(parents=True)
    arguments, log = list(map(str, command(Feed(rows)))), _FOLDER / "command.log"
    with log.open("w") as file, redirect_stdout(file), redirect_stderr(file):
        before = time.process_time()
        status = app(arguments, standalone_mode=False)
        seconds = time.process_time() - before
    if status:
        raise failure(f"`widerank {' '.join(arguments)}` failed", log)
    return seconds


def main(
    commands: Annotated[str, typer.Option(help=f"Any of {', '.join(COMMANDS)}.")] = "all",
    rows: Annotated[int, typer.Option(min=1000, help="The shorter log's length.")] = 5_000,
    out: options.Out = options.RESULTS,
) -> None:
    """Training makes one pass over the log. Python's start-up and compression are left out, since
    they would hide what the commands differ in: all of them run in this process, in fp32."""
    results, table = Results(out, "feed-commands"), []
    header = ["command", f"{rows:,} rows", f"{10 * rows:,} rows", "µs for each further row"]
    names = options.chosen(commands, {name: name for name in COMMANDS})
    _cpu_seconds(COMMANDS[names[0]], rows)  # Imports what the commands need.
    for name in names:
        short, long = (_cpu_seconds(COMMANDS[name], size) for size in (rows, 10 * rows))
        table.append([name, short, long, 1e6 * (long - short) / (9 * rows)])
        results.table("Commands on a news feed's log, in CPU seconds", header, table)
    results.record(commands=[dict(zip(header, row, strict=True)) for row in table])
    shutil.rmtree(_FOLDER)
    results.show()


if __name__ == "__main__":
    typer.run(main)
