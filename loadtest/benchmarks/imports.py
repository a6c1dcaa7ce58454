"""Other toolkits' models after `widerank import`, beside the same files behind FastAPI."""

from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import typer

from loadtest import WORK
from loadtest.benchmarks.datasets import movielens
from loadtest.benchmarks.reference.contenders import fastapi_peer
from loadtest.harness import options
from loadtest.harness.processes import WIDERANK, run
from loadtest.harness.results import Results, percent
from loadtest.harness.servers import widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.venvs import installed
from loadtest.harness.wrk import Requests
from widerank.repository.manifest import read_manifest

_FOLDER = WORK / "imports"
_TOOLKITS = ("torch-rechub==0.9.0", "deepctr-torch==0.3.0", "torch==2.13.0", "onnxscript", "pandas")
_TOOLKITS += ("lightgbm==4.7.0", "onnxmltools==1.16.0")
_NUMBERS = "activity,popularity"
_COLUMNS = f"user_id,age,gender,occupation,zip_code,hour,item_id,release_year,genre,{_NUMBERS}"

MATRICES = {
    "rechub-deepfm": "",
    "rechub-dcn-v2": "",
    "rechub-din": "",
    "rechub-mmoe": "",
    "deepctr-wdl": _COLUMNS,
    "deepctr-deepfm": _COLUMNS,
    "floats": _NUMBERS,
    "lightgbm": _COLUMNS,
}
"""By model, the columns of its one input if that is a matrix."""

_CANDIDATES = 500
_CHECKED_REQUESTS = 30
_FP32_TOLERANCE = 1e-5


def _original(name: str) -> Path:
    if not (file := _FOLDER / f"{name}.onnx").exists():
        split, python = movielens("by-time"), installed("toolkits", *_TOOLKITS) / "python"
        command = [python, "-m", "loadtest.benchmarks.peers.toolkit_models", split.train]
        command += ["--users", split.users, "--items", split.items, "--out", _FOLDER]
        run(command, WORK / "logs" / "toolkit-models.log")
    return file


def _imported(name: str, precision: str) -> Path:
    file, models = _original(name), _FOLDER / f"{name}-{precision}"
    if not (models / "1").exists():
        command = [*WIDERANK, "import", file, _FOLDER / "sample.jsonl", "--out", models]
        command += ["--users", _FOLDER / "users.csv", "--items", _FOLDER / "items.csv"]
        command += ["--vocabularies", _FOLDER / "vocabularies.json", "--precision", precision]
        command += ["--inputs", MATRICES[name]] if MATRICES[name] else []
        command += ["--label", "label,stays" if name.endswith("mmoe") else "label"]
        run(command, WORK / "logs" / f"import-{name}-{precision}.log")
    return models


def _measure(name: str, rounds: int, seconds: int) -> list[object]:
    default, exact = _imported(name, "auto"), _imported(name, "fp32")
    requests = Requests(Traffic(default), _CANDIDATES)
    env = {"ORIGINAL_MODEL": str(_original(name)), "MATRIX_COLUMNS": MATRICES[name]}
    with ExitStack() as stack:
        starting = widerank(default), widerank(exact, name="widerank-fp32")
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
    models: Annotated[str, typer.Option(help=f"Any of {', '.join(MATRICES)}.")] = "all",
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each server gets.")] = 3,
    seconds: Annotated[int, typer.Option(min=1, help="In each turn.")] = 2,
    out: options.Out = options.RESULTS,
) -> None:
    """Requests of 500 candidates a second, on one core. Each figure is a median of the rounds."""
    header = ["model", "widerank", "in fp32", "FastAPI", "gain", "gain in fp32"]
    header += ["largest fp32 difference", "served in", "top 10 kept"]
    results, rows = Results(out, "imports"), []
    for name in options.chosen(models, {name: name for name in MATRICES}):
        rows.append(_measure(name, rounds, seconds))
        results.table("Imported models: fully scored requests/s", header, rows)
    results.show()


if __name__ == "__main__":
    typer.run(main)
