"""What became of a new version, and how the user is told."""

from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from rich.console import Console
from rich.table import Column, Table

from widerank.repository.repository import Repository
from widerank.repository.verdict import Comparison, Verdict
from widerank.repository.version import Version
from widerank_export.messages import literal, print_lines
from widerank_export.release.approximations import approximation_lines
from widerank_export.release.gate import FIRST_VERSION
from widerank_export.release.metric_tables import head_rows, metric_rows
from widerank_export.release.report import FILE_NAME as REPORT

_RATE_CAUSES = (
    "Such a change may mean that the logging of impressions or outcomes is broken, so check that. "
    "But a better ranker also raises the rate, above all where the order used to be random."
)


@dataclass(frozen=True)
class Outcome:
    version: Version
    verdict: Verdict
    live: bool
    """False if the gate held the version back, or if the caller asked to hold it."""

    @property
    def held_back(self) -> bool:
        """Whether the gate could not vouch for it."""
        return self.verdict.failed is not None

    @property
    def report(self) -> Path:
        return self.version.folder / REPORT


def announce(outcome: Outcome, repository: Repository, console: Console) -> None:
    version, comparison = outcome.version, outcome.verdict.comparison
    lines = [*(comparison.notes if comparison else ()), *approximation_lines(version.manifest)]
    if version.manifest.metrics:  # A model that was imported without labels has none.
        console.print(_validation_table(version, comparison))
        lines.append(f"Report: {repository.root / str(version.number) / REPORT}")
    print_lines(console, [*lines, *_describe(outcome, repository)])


def _validation_table(version: Version, comparison: Comparison | None) -> Table:
    titles = [f"version {version.number}"]
    if comparison and comparison.metrics:
        titles.append(f"version {comparison.live} (live)")
    rows = metric_rows(version.manifest.metrics, comparison.metrics if comparison else {})
    if version.manifest.head_metrics:
        titles, *rows = head_rows(version.manifest, comparison)
    columns = (Column(title, justify="right") for title in titles)
    table = Table("validation", *columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(literal, row))
    return table


def _describe(outcome: Outcome, repository: Repository) -> list[str]:
    """What became of the version and, unless it is live, the command that serves it."""
    version, verdict = outcome.version, outcome.verdict
    name, place = f"Version {version.number}", f"{quote(str(repository.root))} {version.number}"
    canary = f"To try it on some users: widerank models canary {place}"
    if outcome.held_back:
        lines = [f"{name} is kept but held back: {verdict.reason}."]
        if verdict.failed == "label rate":
            lines.append(_RATE_CAUSES)
        if verdict.failed == "policy":
            return [
                *lines,
                f"To serve it, change the policy first: widerank models promote {place}",
            ]
        if verdict.comparison:
            lines.append(canary)
        return [*lines, f"To serve it anyway: widerank models promote {place}"]
    reason = f" ({verdict.reason})" if verdict.reason != FIRST_VERSION else ""
    if outcome.live:
        return [f"{name} is live, in {version.manifest.precision}{reason}."]
    return [
        f"{name} is added but not live{reason}.",
        canary if verdict.comparison else f"To serve it: widerank models promote {place}",
    ]
