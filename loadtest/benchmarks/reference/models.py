"""The benchmarks' models, each trained by `widerank train` the first time it is needed."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from loadtest import WORK
from loadtest.benchmarks.reference import log
from loadtest.benchmarks.reference.catalog import enlarge
from loadtest.harness.trainers import train_widerank

_ROWS = 240_000
_PAPER_SIZE = {"embedding_dim": 32, "hidden": [1024, 512, 256], "epochs": 1}


@dataclass(frozen=True)
class Workload:
    name: str
    model: str | None
    """At the paper's size. None is the default model, at the default size."""
    history: bool = False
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
        clicks, items = self.folder / "log.parquet", self.folder / "items.parquet"
        log.write_items(items, self.items)
        if self.graphs_of:
            enlarge(WORKLOADS[self.graphs_of].models(), items, self.folder / "repository")
            return
        log.write_log(clicks, _ROWS, self.history)
        finished = train_widerank(self.folder, [clicks, "--items", items], self._config()).finished
        print(f"Trained {self.name} in {finished.seconds:.0f} s", flush=True)

    def _config(self) -> dict[str, object]:
        model = {"model": self.model, **_PAPER_SIZE} if self.model else {"epochs": 2}
        features = {}
        if self.history:
            features["history"] = {"kind": "multi", "side": "impression", "width": log.HISTORY}
            model["crosses"] = [["history", "item_id"]]
        model["search_crosses"] = False
        return {"data": {"label": "click"}, "features": features, "model": model}


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("wide-deep", "wide-deep", history=True),
        Workload("no-history", "wide-deep"),
        Workload("dcn", "dcn"),
        Workload("dcn-v2", "dcn-v2"),
        Workload("default", None),
        Workload("million", "wide-deep", history=True, items=1_000_000, graphs_of="wide-deep"),
    )
}
