"""From a trained network to a numbered version: export, dry run, report, gate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import quote

import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from torch import nn

from widerank.features.crosses import Cross
from widerank.ranking.engine import EngineOptions
from widerank.repository.manifest import seal
from widerank.repository.repository import Repository
from widerank.repository.version import Version
from widerank.scheduling.warmup import WarmEngine
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.summary import printable
from widerank_export.evaluation.evaluate import validate, validation_logits
from widerank_export.graph.export import export_version
from widerank_export.release.gate import Comparison, compare
from widerank_export.release.record import Record
from widerank_export.release.report import FILE_NAME as REPORT
from widerank_export.release.report import Report, metric_rows
from widerank_export.release.trained_rows import remember
from widerank_export.training.fit import Fitted
from widerank_export.training.warm_start import save_for_warm_start


@dataclass(frozen=True)
class Outcome:
    version: Version
    comparison: Comparison | None
    """None if no version was live."""
    live: bool
    """False if the version was held back: as `worse`, or because the caller asked."""

    @property
    def worse(self) -> bool:
        """Whether it is clearly worse than the version that was live."""
        return self.comparison is not None and self.comparison.worse

    @property
    def report(self) -> Path:
        return self.version.folder / REPORT


@dataclass(frozen=True)
class Candidate:
    """What a version is made of."""

    name: str
    network: nn.Module
    crosses: Sequence[Cross]
    record: Record
    fitted: Fitted | None = None


def release(
    candidate: Candidate, data: Prepared, repository: Repository, console: Console, *, hold: bool
) -> Outcome:
    """Add a version, and make it live unless told to `hold` it or it is clearly worse."""
    with repository.draft() as draft:
        with console.status("Exporting"):
            version = _export(draft, candidate, data)
        with console.status("Checking the exported model"):
            WarmEngine(
                Version.open(draft), EngineOptions()
            )  # The dry run: loaded as a server would.
            logits = validation_logits(version, data)
            report = Report(version, candidate.record, data, logits)
            while True:
                live = repository.routing().live
                comparison = compare(repository, live, data, logits) if live else None
                promote = not (hold or (comparison and comparison.worse))
                (draft / REPORT).write_text(report.page(comparison, promote), "utf-8")
                seal(draft, version.manifest)
                with repository.lock():
                    # If another command has changed what is live, the comparison is void.
                    if repository.routing().live == live:
                        outcome = Outcome(_add(repository, draft, promote), comparison, promote)
                        break
    _announce(outcome, repository, console)
    return outcome


def _export(draft: Path, candidate: Candidate, data: Prepared) -> Version:
    settings = candidate.record.settings
    version = export_version(
        draft,
        candidate.network,
        candidate.crosses,
        data,
        model=candidate.name,
        precision=settings.precision,
        seed=settings.seed,
    )
    remember(draft, data)
    if fitted := candidate.fitted:
        save_for_warm_start(draft, fitted.history.result, fitted.learner.pairs, data.encoder)
    manifest = msgspec.structs.replace(
        version.manifest,
        metrics=validate(version, data),
        training=msgspec.to_builtins(candidate.record),
    )
    return replace(version, manifest=manifest)


def _add(repository: Repository, draft: Path, promote: bool) -> Version:
    version = repository.open(repository.add(draft))
    if promote:
        repository.reroute(lambda routing: routing.promoted(version.number))
    return version


def _announce(outcome: Outcome, repository: Repository, console: Console) -> None:
    version, comparison = outcome.version, outcome.comparison
    titles = [f"version {version.number}"]
    if comparison and comparison.metrics:
        titles.append(f"version {comparison.live} (live)")
    columns = (Column(title, justify="right") for title in titles)
    table = Table("validation", *columns, box=None, pad_edge=False)
    for row in metric_rows(version.manifest.metrics, comparison):
        table.add_row(*row)
    console.print(table)
    lines = [f"Report: {outcome.report}", *_verdict(outcome, repository)]
    if version.manifest.training["settings"]["precision"] == "int8" and not version.manifest.trials:
        lines += ["It is in fp32 because no layer that runs for each candidate is large enough."]
    for line in lines:
        console.print(Text(printable(line)), soft_wrap=True)


def _verdict(outcome: Outcome, repository: Repository) -> list[str]:
    """What became of the version and, unless it is live, the command that serves it."""
    version, comparison = outcome.version, outcome.comparison
    name, place = f"Version {version.number}", f"{quote(str(repository.root))} {version.number}"
    if comparison and comparison.worse:
        return [
            f"{name} is kept but held back: {comparison.reason}.",
            f"To serve it anyway: widerank models promote {place}",
        ]
    reason = f" ({comparison.reason})" if comparison else ""
    if outcome.live:
        return [f"{name} is live, in {version.manifest.precision}{reason}."]
    return [
        f"{name} is added but not live{reason}.",
        f"To try it on some users: widerank models canary {place}"
        if comparison
        else f"To serve it: widerank models promote {place}",
    ]
