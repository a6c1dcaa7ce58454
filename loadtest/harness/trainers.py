"""Training runs, of widerank and of its peer, as whole commands."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tomli_w

from loadtest.harness.processes import WIDERANK, Command, Finished, run
from loadtest.harness.venvs import installed
from widerank.repository.manifest import Manifest, read_manifest


@dataclass(frozen=True)
class Trained:
    models: Path
    finished: Finished

    @property
    def manifest(self) -> Manifest:
        return read_manifest(self.models / "1")

    @property
    def rows_per_second(self) -> float:
        """In the training loop, its checks on the validation rows included."""
        training = self.manifest.training
        last = training["checks"][-1]
        return last["epoch"] * training["rows"] / last["seconds"]


class PeerFigures(msgspec.Struct, frozen=True):
    rows_per_second: float
    auc: float | None = None
    logloss: float | None = None


def train_widerank(folder: Path, arguments: Command, config: dict[str, object]) -> Trained:
    """`widerank train ARGUMENTS` with this config, into a new repository in `folder`."""
    models, file = folder / "repository", folder / "widerank.toml"
    shutil.rmtree(models, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(tomli_w.dumps(config))
    command = [*WIDERANK, "train", *arguments, "--config", file, "--out", models]
    return Trained(models, run(command, folder / "train.log"))


def train_deepctr(folder: Path, arguments: Command) -> tuple[PeerFigures, Finished]:
    programs = installed("deepctr", "deepctr-torch==0.3.0", "torch==2.13.0", "pandas")
    command = [programs / "python", "-m", "loadtest.benchmarks.peers.on_deepctr", *arguments]
    finished = run(command, folder / "train.log")
    return msgspec.json.decode(finished.output.splitlines()[-1], type=PeerFigures), finished
