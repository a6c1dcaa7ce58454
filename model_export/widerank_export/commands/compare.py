from typing import TYPE_CHECKING

import msgspec
import typer
from rich.console import Console
from rich.table import Column, Table

from widerank.commands import new_app
from widerank_export.commands import options

if TYPE_CHECKING:
    from widerank_export.feedback.versions import Difference, Estimate, Outcome

app = new_app()

_TITLES = ("version", "policy", "users", "impressions", "click rate (95%)", "calibration (95%)")


@app.command()
def compare(
    folders: options.LogDirs,
    window: options.Window = "30m",
    since: options.Since = None,
    until: options.Until = None,
    as_json: options.AsJson = False,
) -> None:
    """Give the click rate and calibration of each version and policy. Intervals count users."""
    from widerank_export.feedback.join import Join
    from widerank_export.feedback.period import Period
    from widerank_export.feedback.versions import outcomes

    join = Join(folders, Period.of(window, since, until))
    found = outcomes(join)
    for note in join.notes():
        typer.echo(note, err=True)
    if as_json:
        typer.echo(msgspec.json.encode(found))
        return
    policies = any(outcome.policy for outcome in found)
    titles = (title for title in _TITLES if policies or title != "policy")
    table = Table(*(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
    for outcome in found:
        policy = [str(outcome.policy or "-")] if policies else []
        counts = (f"{outcome.users:,}", f"{outcome.impressions:,}")
        rates = (_shown(outcome.click_rate, ".2%"), _shown(outcome.calibration, ".2f"))
        table.add_row(str(outcome.version), *policy, *counts, *rates)
    Console(width=120).print(table)
    for outcome in found:
        if outcome.difference:
            typer.echo(_verdict(outcome, outcome.difference))


def _shown(estimate: "Estimate | None", form: str) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None:
        return f"{estimate.value:{form}} (too few users)"
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def _verdict(outcome: "Outcome", difference: "Difference") -> str:
    change = difference.click_rate
    verdict = "no clear difference"
    if change.low is not None and change.high is not None:
        verdict = "better" if change.low > 0 else "worse" if change.high < 0 else verdict
    new, old = f"Version {outcome.version}", f"version {difference.baseline}"
    if outcome.policy or difference.baseline_policy:
        new, old = new + _with(outcome.policy), old + _with(difference.baseline_policy)
    return f"{new} minus {old}, while both were served: {_shown(change, '+.2%')}, {verdict}."


def _with(policy: int | None) -> str:
    return f" with policy {policy}" if policy else " with no policy"
