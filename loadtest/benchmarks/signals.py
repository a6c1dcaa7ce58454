"""What signals gain on real logs, with feedback live, late and absent; and what they cost."""

import tempfile
from pathlib import Path
from statistics import fmean
from typing import Annotated

import msgspec
import numpy as np
import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import Split, movielens
from loadtest.benchmarks.impression_logs import news_split, videos_split
from loadtest.harness import options
from loadtest.harness.processes import run
from loadtest.harness.results import Results
from loadtest.harness.trainers import train_widerank
from loadtest.harness.venvs import installed
from widerank.features.contract import CODES, FLOATS, Rows
from widerank.repository.repository import Repository
from widerank.repository.version import Version
from widerank.signals.definition import POSITIVES
from widerank.signals.replay import LIVE_DELAY
from widerank_export.dataset.encoding import encode
from widerank_export.dataset.prepare import prepare
from widerank_export.evaluation.evaluate import evaluate
from widerank_export.evaluation.logs import open_logs
from widerank_export.evaluation.signals import replay_file
from widerank_export.formats.reading import Reading
from widerank_export.metrics import auc, list_auc
from widerank_export.schema.config import load_config
from widerank_export.schema.groups import group_keys
from widerank_export.schema.outcomes import read_labels

_DELAYS = {"live": LIVE_DELAY, "an hour late": 3600, "no feedback": None}
_PEERS = {"lightgbm": ("lightgbm==4.7.0",), "din": ("torch-rechub==0.9.0", "torch==2.13.0")}


class Run(msgspec.Struct, frozen=True):
    areas: list[float]
    """For each of `_DELAYS`."""
    seconds: float


def _label(split: Split) -> str:
    return "label" if split.items else "click"


def _train(split: Split, seed: int, signals: bool) -> tuple[Run, Version]:
    arguments = [split.train, *split.options(), "--label", _label(split), "--seed", seed]
    folder = WORK / "signals" / f"{split.name}-{signals}"
    trained = train_widerank(folder, arguments, {"data": {"signals": signals}})
    version, areas = Repository(trained.models).open(), []
    for delay in _DELAYS.values() if signals else [None]:
        sources = open_logs([split.test], version.encoder.spec, Reading())
        metrics = evaluate(version, sources, delay=delay).metrics
        areas.append(metrics["list_auc"] or metrics["auc"])
    return Run(areas, trained.finished.seconds), version


def _peer(name: str, split: Split, version: Version) -> float:
    """The peer's test AUC with live feedback. It trains on the rows that widerank trained on."""
    encoder, spec, folder = version.encoder, version.encoder.spec, WORK / "signals"
    batches = list(open_logs([split.test], spec, Reading())[0].batches())
    tables = {"users": split.users, "items": split.items, "valid": split.valid}
    with tempfile.TemporaryDirectory() as scratch:
        config = load_config(label=spec.label, **tables).data
        data = prepare([split.train], config, Path(scratch))
        parts = {"train": data.train.rows(slice(None)), "valid": data.valid.rows(slice(None))}
        arrays = {
            "train_labels": data.train.labels.ravel(),
            "valid_labels": data.valid.labels.ravel(),
        }
        write_signals = replay_file(version, batches, spec.heads, LIVE_DELAY, Path(scratch))
        tests = [encode(batch, encoder, version.tables)[0] for batch in batches]
        for batch, rows in zip(batches, tests, strict=True):
            write_signals(batch, rows, None)
        parts["test"] = Rows.concatenate(tests)
    coded = [field for field in encoder.fields.values() if field.codec.encoding == CODES]
    floats = [field for field in encoder.derived.values() if field.codec.encoding == FLOATS]
    for part, rows in parts.items():
        arrays[f"{part}_codes"] = np.hstack([field.of(rows)[:, :1] for field in coded])
        arrays[f"{part}_floats"] = np.hstack([field.of(rows) for field in floats])
        if POSITIVES in encoder.derived:
            arrays[f"{part}_history"] = encoder.derived[POSITIVES].of(rows)
    arrays["sizes"] = np.array([field.codec.size for field in coded])
    arrays["ordered"] = np.array([field.codec.is_ordered for field in coded])
    np.savez(folder / "rows.npz", item_column=coded.index(encoder.fields[spec.item_id]), **arrays)
    command = [
        installed(name, *_PEERS[name]) / "python",
        "-m",
        "loadtest.benchmarks.peers.on_signals",
    ]
    run([*command, name, folder / "rows.npz", folder / "scores.npy"], folder / f"{name}.log")
    labels = np.concatenate([read_labels(batch[spec.label], None) for batch in batches])
    lists = np.concatenate([group_keys(batch, spec.group, spec.user_id) for batch in batches])
    scores = np.load(folder / "scores.npy")
    return list_auc(labels, scores, lists) if spec.group else auc(labels, scores)


def main(
    data: Annotated[Path, typer.Argument(help="Has the folders ebnerd and kuairand.")],
    logs: Annotated[str, typer.Option(help="Any of ebnerd, kuairand, movielens.")] = "all",
    seeds: Annotated[int, typer.Option(min=1, help="How many, counting from 0.")] = 3,
    peers: Annotated[bool, typer.Option(help="Run LightGBM, and DIN on MovieLens.")] = True,
    out: options.Out = options.RESULTS,
) -> None:
    """Train with signals and without, and test under each delay of the feedback."""
    splits = {
        "ebnerd": lambda: news_split(data),
        "kuairand": lambda: videos_split(data),
        "movielens": lambda: movielens("by-time"),
    }
    results = Results(out, "signals")
    for make in options.chosen(logs, splits):
        split = make()
        plain, _ = _train(split, 0, signals=False)
        runs, versions = zip(*(_train(split, seed, True) for seed in range(seeds)), strict=True)
        rows = [["--no-signals, one seed", f"{plain.areas[0]:.4f}", None, plain.seconds]]
        for place, title in enumerate(_DELAYS):
            areas, seconds = [run.areas[place] for run in runs], fmean(r.seconds for r in runs)
            rows.append([title, f"{fmean(areas):.4f}", f"{np.ptp(areas):.4f}", seconds])
        for name in ("lightgbm", *["din"] * bool(split.items)) if peers else ():
            rows.append([f"{name}, live", f"{_peer(name, split, versions[-1]):.4f}", None, None])
        results.table(split.name, ["", "test AUC, per list if it has lists", "range", "s"], rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
