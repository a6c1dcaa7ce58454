"""The benchmarks' models, each trained by `widerank train` the first time it is needed."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loadtest import WORK
from loadtest.benchmarks.datasets import Split, movielens
from loadtest.benchmarks.impression_logs import news_split, published, videos_with_tables
from loadtest.benchmarks.reference import log
from loadtest.benchmarks.reference.catalog import enlarge
from loadtest.harness.processes import Command
from loadtest.harness.trainers import train_widerank

_ROWS = 240_000
_PAPER_SIZE = {"embedding_dim": 32, "hidden": [1024, 512, 256]}


@dataclass(frozen=True)
class Workload:
    name: str
    model: str | None
    """At the paper's size. None is the default model, at the default size."""
    history: bool = False
    even: bool = False
    """Whether the synthetic log's features are all equally weak."""
    real: Callable[[], Split] | None = None
    """A public log, in place of the synthetic one."""
    label: str = "click"
    items: int = log.ITEMS
    graphs_of: str | None = None
    """The workload whose trained version this one takes, with a longer item table."""

    @property
    def folder(self) -> Path:
        """Holds the repository and whatever is derived from it."""
        return WORK / "models" / self.name

    def models(self) -> Path:
        """The model repository, which is trained now if it is not there yet."""
        repository = self.folder / "repository"
        if not (repository / "routing.json").exists():
            self.train()
        return repository

    def train(self) -> None:
        print(f"Training {self.name}", flush=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        if self.graphs_of:
            enlarge(WORKLOADS[self.graphs_of].models(), self._items(), self.folder / "repository")
            return
        finished = train_widerank(self.folder, self._arguments(), self._config()).finished
        print(f"Trained {self.name} in {finished.seconds:.0f} s", flush=True)

    def _items(self) -> Path:
        log.write_items(file := self.folder / "items.parquet", self.items)
        return file

    def _arguments(self) -> Command:
        if self.real:
            split = self.real()
            return [split.train, *split.options()]
        log.write_log(clicks := self.folder / "log.parquet", _ROWS, self.history, self.even)
        return [clicks, "--items", self._items()]

    def _config(self) -> dict[str, object]:
        model = {"model": self.model, **_PAPER_SIZE} if self.model else {}
        model |= {"epochs": 1 if self.model and not self.real else 2, "search_crosses": False}
        features = {}
        if self.history:
            features["history"] = {"kind": "multi", "side": "impression", "width": log.HISTORY}
            model["crosses"] = [["history", "item_id"]]
        # The peers can neither derive signals nor encode any input but codes.
        data = {"label": self.label, "signals": False, "basic_kinds": True}
        return {"data": data, "features": features, "model": model}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("wide-deep", "wide-deep", history=True),
        Workload("no-history", "wide-deep"),
        Workload("dcn", "dcn"),
        Workload("dcn-v2", "dcn-v2"),
        Workload("default", None),
        Workload("million", "wide-deep", history=True, items=1_000_000, graphs_of="wide-deep"),
        Workload("weak", "wide-deep", even=True),
        Workload("movielens", "wide-deep", real=lambda: movielens("by-time"), label="label"),
        Workload("kuairand", "wide-deep", real=lambda: videos_with_tables(published())),
        Workload("ebnerd", "wide-deep", real=lambda: news_split(published())),
    )
}
