"""How many ordinary retrains the gate holds back, and how many broken ones."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import polars as pl
import typer
from msgspec.structs import replace
from rich.console import Console

import widerank_export
from loadtest.benchmarks.gate_logs import FAULTS, LEAK, LOGS, Days
from loadtest.harness import options
from loadtest.harness.results import Results
from widerank.errors import InputError
from widerank.repository.manifest import Manifest
from widerank.repository.repository import Repository
from widerank_export.release.gate import judge

STARTS = {"cold": False, "warm": True}
ORDINARY, REFUSED = "ordinary", "refused before training"


class Retrain(msgspec.Struct, frozen=True):
    log: str
    start: str
    seed: int
    fault: str
    live: Manifest
    new: Manifest | None
    """None if the log was refused."""

    def failed(self) -> str | None:
        """Judged afresh, so that other limits can be tried without training again."""
        if self.new is None:
            return REFUSED
        assert self.new.verdict
        assert self.new.verdict.comparison
        return judge(self.new, self.live, self.new.verdict.comparison).failed


def _brief(manifest: Manifest) -> Manifest:
    return replace(manifest, references=(), checksums={}, training={}, distributions={})


def _series(log: str, start: str, seed: int, days: Days) -> Iterator[Retrain]:
    """A retrain on each day in turn. Beside the first few, the same day with one of the faults."""
    with tempfile.TemporaryDirectory() as scratch:
        file, models = Path(scratch, "day.parquet"), Path(scratch, "models")

        def train(day: pl.DataFrame, **settings: bool) -> Manifest:
            day.write_parquet(file)
            console = Console(quiet=True)
            outcome = widerank_export.train(
                file, models, label="click", seed=seed, console=console, **settings
            )
            return _brief(outcome.version.manifest)

        def retrain(day: pl.DataFrame, fault: str) -> Retrain:
            live = _brief(Repository(models).open().manifest)
            try:
                new = train(day, warm_start=STARTS[start], hold=fault != ORDINARY)
            except InputError:
                new = None
            return Retrain(log, start, seed, fault, live, new)

        train(days[0])
        # Cold and warm series take turns, so that two seeds give each of them every fault.
        faults = list(FAULTS)[(seed + STARTS[start]) % 2 :: 2]
        if STARTS[start] and LEAK in faults:  # A warm start takes no new columns.
            faults.remove(LEAK)
        for day in days[1:]:
            if faults:
                yield retrain(FAULTS[faults[0]](day), faults.pop(0))
            yield retrain(day, ORDINARY)


def _row(title: str, retrains: list[Retrain]) -> list[object]:
    held = Counter(filter(None, (retrain.failed() for retrain in retrains)))
    causes = ", ".join(f"{name} {count}" for name, count in held.most_common())
    return [title, len(retrains), held.total(), causes]


def _report(results: Results, retrains: list[Retrain]) -> None:
    header = ["", "retrains", "held", "by"]
    ordinary = [retrain for retrain in retrains if retrain.fault == ORDINARY]
    by_log = [_row(log, [r for r in ordinary if r.log == log]) for log in LOGS]
    results.table("Ordinary", header, [*by_log, _row("all", ordinary)])
    by_fault = [_row(fault, [r for r in retrains if r.fault == fault]) for fault in FAULTS]
    results.table("Broken", header, by_fault)
    results.show()


def main(
    data: Annotated[Path, typer.Argument(help="Has the folders ebnerd and kuairand.")],
    logs: Annotated[str, typer.Option(help=f"Any of {', '.join(LOGS)}.")] = "all",
    starts: Annotated[str, typer.Option(help="cold or warm.")] = "all",
    seed: Annotated[int, typer.Option(min=0, help="Chooses the users or the period, too.")] = 1,
    days: Annotated[int, typer.Option(min=4, help="The most in each series.")] = 6,
    out: options.Out = options.RESULTS,
) -> None:
    """Retrain day by day on default settings. Each series is appended to gate.jsonl, and one that
    is already there is only judged again."""
    results, path = Results(out, "gate"), out / "gate.jsonl"
    path.touch()
    retrains = msgspec.json.Decoder(Retrain).decode_lines(path.read_bytes())
    retrains = [retrain for retrain in retrains if retrain.seed == seed]
    for log in options.chosen(logs, {name: name for name in LOGS}):
        for start in options.chosen(starts, {name: name for name in STARTS}):
            if not any((retrain.log, retrain.start) == (log, start) for retrain in retrains):
                series = list(_series(log, start, seed, LOGS[log](data, seed)[:days]))
                with path.open("ab") as file:
                    file.write(msgspec.json.Encoder().encode_lines(series))
                retrains += series
    _report(results, retrains)


if __name__ == "__main__":
    typer.run(main)
