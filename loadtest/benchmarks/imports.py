"""Other toolkits' models after `widerank import`, beside the same files behind FastAPI."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import polars as pl
import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import Split, movielens
from loadtest.benchmarks.impression_logs import published, videos_with_tables
from loadtest.benchmarks.reference.contenders import fastapi_peer
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, Command, run
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.venvs import installed
from loadtest.harness.wrk import Requests
from widerank.repository.manifest import read_manifest

_FOLDER = WORK / "imports"
_TOOLKITS = ("torch-rechub==0.9.0", "deepctr-torch==0.3.0", "torch==2.13.0", "onnxscript", "pandas")
_TOOLKITS += ("lightgbm==4.7.0", "onnxmltools==1.16.0")
_MODELS = ("rechub-deepfm", "rechub-dcn-v2", "rechub-din", "rechub-mmoe", "deepctr-wdl")
_MODELS += ("deepctr-deepfm", "floats", "lightgbm")

_HISTORY = 50  # As DIN was trained, in `peers.toolkit_models`.
_CANDIDATES = 500
_CHECKED_REQUESTS = 30
_FP32_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Log:
    """A real log, and the features that the models are trained on."""

    name: str
    split: Callable[[], Split]
    categories: tuple[str, ...]
    numbers: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return _FOLDER / self.name

    def matrix(self, model: str) -> str:
        """The columns of a model's one input, if that is a matrix."""
        if model.startswith("rechub"):
            return ""
        return ",".join(self.numbers[-2:] if model == "floats" else self.categories + self.numbers)

    def original(self, model: str) -> Path:
        if not (file := self.folder / f"{model}.onnx").exists():
            python = installed("toolkits", *_TOOLKITS) / "python"
            run([python, *self.training()], WORK / "logs" / "toolkit-models.log")
        return file

    def training(self) -> Command:
        split = self.split()
        command = ["-m", "loadtest.benchmarks.peers.toolkit_models", split.train]
        command += ["--users", split.users, "--items", split.items, "--out", self.folder]
        command += ["--categories", ",".join(self.categories)]
        return [*command, "--numbers", ",".join(self.numbers)]

    def imported(self, model: str, precision: str) -> Path:
        file, folder = self.original(model), self.folder
        if not ((models := folder / f"{model}-{precision}") / "1").exists():
            command = [*WIDERANK, "import", file, folder / "sample.jsonl", "--out", models]
            command += ["--users", folder / "users.csv", "--items", folder / "items.csv"]
            command += ["--vocabularies", folder / "vocabularies.json", "--precision", precision]
            command += ["--inputs", self.matrix(model)] if self.matrix(model) else []
            command += ["--label", "label,stays" if model.endswith("mmoe") else "label"]
            command += ["--list-length", _HISTORY] if model.endswith("din") else []
            run(command, WORK / "logs" / f"import-{self.name}-{model}-{precision}.log")
        return models


def _kuairand() -> Split:
    split = videos_with_tables(published())
    log = split.train.with_suffix(".csv")
    pl.read_parquet(split.train).rename({"click": "label"}).write_csv(log)
    return replace(split, train=log)


_COUNTS = ("follow_user_num", "fans_user_num", "friend_user_num", "register_days")
LOGS = {
    log.name: log
    for log in (
        Log(
            "movielens",
            lambda: movielens("by-time"),
            (
                *("user_id", "age", "gender", "occupation", "zip_code", "hour"),
                *("item_id", "release_year", "genre"),
            ),
            ("activity", "popularity"),
        ),
        Log(
            "kuairand",
            _kuairand,
            (
                *("user_id", "user_active_degree", "is_live_streamer", "is_video_author"),
                *(f"{name}_range" for name in _COUNTS),
                *(f"onehot_feat{index}" for index in range(18)),
                *("tab", "hour", "item_id", "author_id", "tag"),
            ),
            (*_COUNTS, "duration", "activity", "popularity"),
        ),
    )
}


def _measure(log: Log, name: str, rounds: int, seconds: int) -> list[object]:
    default, exact = log.imported(name, "auto"), log.imported(name, "fp32")
    requests = Requests(Traffic(default), _CANDIDATES)
    env = {"ORIGINAL_MODEL": str(log.original(name)), "MATRIX_COLUMNS": log.matrix(name)}
    with ExitStack() as stack:
        starting = (
            widerank(default, "--no-access-log"),
            widerank(exact, "--no-access-log", name="widerank-fp32"),
        )
        peer = fastapi_peer("fastapi-original", env, "on_fastapi_original")
        servers = [stack.enter_context(server) for server in (*starting, peer)]
        bodies = requests.bodies[:_CHECKED_REQUESTS]
        answers = [[server.rank(body) for server in servers] for body in bodies]
        gap = max(fp32.largest_difference(truth) for _, fp32, truth in answers)
        if gap > _FP32_TOLERANCE:
            raise SystemExit(f"in fp32, {name} differs from its original by {gap:.1e}")
        rates: dict[str, list[float]] = {server.name: [] for server in servers}
        for turn in range(rounds):
            for server in servers[:: -1 if turn % 2 else 1]:
                rates[server.name].append(requests.send(server, seconds).rate)
    ours, fp32, theirs = map(median, rates.values())
    kept = percent(fmean(served.kept(truth) for served, _, truth in answers))
    gains = f"{ours / theirs:.1f}x", f"{fp32 / theirs:.1f}x"
    precision = read_manifest(default / "1").precision
    return [name, ours, fp32, theirs, *gains, f"{gap:.1e}", precision, kept]


def main(
    models: Annotated[str, typer.Option(help=f"Any of {', '.join(_MODELS)}.")] = "all",
    logs: Annotated[str, typer.Option(help=f"Any of {', '.join(LOGS)}.")] = "all",
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each server gets.")] = 3,
    seconds: Annotated[int, typer.Option(min=1, help="In each turn.")] = 2,
    out: options.Out = options.RESULTS,
) -> None:
    """Requests of 500 candidates a second, on one core. Each figure is a median of the rounds."""
    header = ["model", "widerank", "in fp32", "FastAPI", "gain", "gain in fp32"]
    header += ["largest fp32 difference", "served in", "top 10 kept"]
    results = Results(out, "imports")
    for log in options.chosen(logs, LOGS):
        rows = []
        for name in options.chosen(models, {name: name for name in _MODELS}):
            rows.append(_measure(log, name, rounds, seconds))
            results.table(f"Imported models, {log.name}: fully scored requests/s", header, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
