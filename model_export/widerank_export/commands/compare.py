from itertools import groupby
from typing import TYPE_CHECKING

import msgspec
import typer
from rich.console import Console
from rich.table import Column, Table

from widerank.commands import new_app
from widerank_export.commands import options

if TYPE_CHECKING:
    from widerank_export.feedback.versions import ArmResult, Difference, Interval

app = new_app()


@app.command()
def compare(
    folders: options.LogDirs,
    window: options.Window = "30m",
    since: options.Since = None,
    until: options.Until = None,
    as_json: options.AsJson = False,
) -> None:
    """Give each head's rate and calibration, by version and policy. Intervals count users."""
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
    for place, (_, of_head) in enumerate(groupby(found, lambda outcome: outcome.head)):
        if place:
            typer.echo()
        _print_head(list(of_head))


def _print_head(found: list["ArmResult"]) -> None:
    policies = any(outcome.policy for outcome in found)
    head, form = found[0].head or "click", ".4g" if found[0].amount else ".2%"
    measure = f"mean {head}" if found[0].amount else f"{head} rate"
    titles = ["version", *["policy"] * policies, "users", "impressions"]
    titles += [f"{measure} (95%)", "calibration (95%)"]
    table = Table(*(Column(title, justify="right") for title in titles), box=None, pad_edge=False)
    for outcome in found:
        policy = [str(outcome.policy or "-")] if policies else []
        counts = (f"{outcome.users:,}", f"{outcome.impressions:,}")
        rates = (_shown(outcome.click_rate, form), _shown(outcome.calibration, ".2f"))
        table.add_row(str(outcome.version), *policy, *counts, *rates)
    Console(width=120, markup=False).print(table)
    for outcome in found:
        if outcome.difference:
            typer.echo(_verdict(outcome, outcome.difference, form))


def _shown(estimate: "Interval | None", form: str) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None:
        return f"{estimate.value:{form}} (too few users)"
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def _verdict(outcome: "ArmResult", difference: "Difference", form: str) -> str:
    change = difference.click_rate
    verdict = "no clear difference"
    if change.low is not None and change.high is not None:
        verdict = "better" if change.low > 0 else "worse" if change.high < 0 else verdict
    new, old = f"Version {outcome.version}", f"version {difference.baseline}"
    if outcome.policy or difference.baseline_policy:
        new, old = new + _with(outcome.policy), old + _with(difference.baseline_policy)
    return f"{new} minus {old}, while both were served: {_shown(change, '+' + form)}, {verdict}."


def _with(policy: int | None) -> str:
    return f" with policy {policy}" if policy else " with no policy"
