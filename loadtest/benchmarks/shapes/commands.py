"""Every offline command on every shape of log, at a size and at ten times that size."""

import resource
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import polars as pl
import polars.selectors as cs
import tomli_w
import typer

from loadtest import WORK
from loadtest.benchmarks.shapes.logs import SHAPES, Shape
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, Command, run, started
from loadtest.harness.results import Results
from loadtest.harness.servers import HOST, free_port
from widerank.journal.records import FORMAT, Source

_FOLDER = WORK / "shapes" / "commands"
_ITEMS_SHOWN = 10


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


@dataclass(frozen=True)
class Job:
    """The commands' arguments for one size of one shape. Inputs are written when first named."""

    shape: Shape
    rows: int
    redis_url: str

    def init(self) -> Command:
        return ["init", self._log(".csv"), "--label", "click", "--out", _FOLDER / "init.toml"]

    def train(self) -> Command:
        config = _FOLDER / "widerank.toml"
        config.write_text(tomli_w.dumps(self.shape.config()))
        return ["train", self._log(".parquet"), "--config", config, "--out", _FOLDER / "models"]

    def evaluate(self) -> Command:
        return ["evaluate", self.shape.models(), self._log(".parquet")]

    def score(self) -> Command:
        return ["score", self.shape.models(), self._log(".csv"), "--out", _FOLDER / "scored.csv"]

    def dataset(self) -> Command:
        return ["dataset", self._journal(), "--until", "now", "--out", _FOLDER / "rows.parquet"]

    def compare(self) -> Command:
        return ["compare", self._journal(), "--until", "now"]

    def load(self) -> Command:
        """An item for each row, with the features that the model has on that side."""
        items = self._frame().select(cs.starts_with("item_")).with_row_index("number")
        ids = pl.concat_str("item_id", "number", separator="-")
        items.with_columns(ids).drop("number").write_parquet(file := _FOLDER / "items.parquet")
        stores = ["--redis-url", self.redis_url, "--models", self.shape.models()]
        return ["features", "load", "--items", file, *stores]

    def _log(self, suffix: str) -> Path:
        return self.shape.log(self.rows, suffix, seed=1)

    def _frame(self) -> pl.DataFrame:
        return pl.read_parquet(self._log(".parquet"))

    def _journal(self) -> Path:
        folder = self.shape.folder / f"journal-{self.rows}"
        if not folder.exists():
            _write_journal(self._frame(), _FOLDER / "journal")
            (_FOLDER / "journal").rename(folder)
        return folder


COMMANDS = {
    "init": Job.init,
    "train": Job.train,
    "evaluate": Job.evaluate,
    "score": Job.score,
    "dataset": Job.dataset,
    "compare": Job.compare,
    "load": Job.load,
}


def _write_journal(frame: pl.DataFrame, folder: Path) -> None:
    """The rows as two versions' servers would log them, several to a request."""
    folder.mkdir()
    features = frame.select(cs.exclude("timestamp", "user_id", "item_id", "click"))
    firsts, encode = frame.gather_every(_ITEMS_SHOWN), msgspec.json.Encoder().encode_lines
    requests = zip(
        firsts["timestamp"],
        firsts.select(features.select(cs.starts_with("user_")).columns).iter_rows(named=True),
        firsts.select(cs.starts_with("user_id", "context_", "history")).iter_rows(named=True),
        frame.select(cs.starts_with("item_", "click")).iter_slices(_ITEMS_SHOWN),
        strict=True,
    )
    with (
        (folder / "impressions-1.jsonl").open("wb") as impressions,
        (folder / "feedback-1.jsonl").open("wb") as feedback,
    ):
        for number, (time, user, context, shown) in enumerate(requests):
            items = shown.to_dicts()
            ids, clicks = ([item.pop(key) for item in items] for key in ("item_id", "click"))
            shared = {"format": FORMAT, "time": time, "request_id": f"{number:032x}"}
            source = Source(1 + number % 2, "user_id", "item_id", tuple(features.columns))
            answer = {"source": source, "ids": ids, "scores": [0.2] * len(ids), "items": items}
            answer |= {"user": user, "context": context, "candidates": []}
            impressions.write(encode([shared | answer]))
            clicked = (item for item, click in zip(ids, clicks, strict=True) if click)
            feedback.write(encode([shared | {"id": item, "label": 1} for item in clicked]))


def _measure(arguments: Command) -> Cost:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    finished = run([*WIDERANK, *arguments], _FOLDER / "command.log")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(finished.seconds, cpu_seconds, finished.peak_mb)


def _clear() -> None:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    _FOLDER.mkdir(parents=True)


def _on_repository(shape: Shape) -> Iterator[tuple[str, Cost]]:
    """The commands that read no log."""
    _clear()
    models = shutil.copytree(shape.models(), _FOLDER / "models")
    yield "models list", _measure(["models", "list", models])
    yield "models promote", _measure(["models", "promote", models, 1])
    yield "export", _measure(["export", models, "--plain", _FOLDER / "plain.onnx"])


@contextmanager
def _redis() -> Iterator[str]:
    port = free_port()
    command = ["redis-server", "--bind", HOST, "--port", port, "--save", ""]
    with started(command, WORK / "logs" / "redis.log"):
        yield f"redis://{HOST}:{port}"


def main(
    shapes: Annotated[str, typer.Option(help=f"Any of {', '.join(SHAPES)}.")] = "all",
    commands: Annotated[
        str, typer.Option(help=f"Any of {', '.join(COMMANDS)}. `all` adds those that read no log.")
    ] = "all",
    out: options.Out = options.RESULTS,
) -> None:
    """Start-up is included. `init` and `score` read CSV, and the others Parquet."""
    results, table = Results(out, "commands"), []
    header = ["shape", "command", "rows", "s", "CPU s", "peak MB"]
    header += [f"10× {title}" for title in header[3:]]

    def add(*row: object) -> None:
        table.append([*row, *[None] * (len(header) - len(row))])
        results.table("Commands on a log, and on one ten times as long", header, table)
        results.record(commands=[dict(zip(header, row, strict=True)) for row in table])

    with _redis() as redis_url:
        for shape in options.chosen(shapes, SHAPES):
            for arguments in options.chosen(commands, COMMANDS):
                costs = []
                for rows in (shape.rows, 10 * shape.rows):
                    _clear()
                    costs += _measure(arguments(Job(shape, rows, redis_url)))
                add(shape.name, arguments.__name__, shape.rows, *costs)
            for name, cost in _on_repository(shape) if commands == "all" else ():
                add(shape.name, name, None, *cost)
    shutil.rmtree(_FOLDER)
    results.show()


if __name__ == "__main__":
    typer.run(main)
