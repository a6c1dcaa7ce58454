from typing import TYPE_CHECKING

import msgspec
import typer
from rich.console import Console
from rich.table import Column, Table

from widerank.commands import new_app
from widerank_export.commands import options

if TYPE_CHECKING:
    from widerank_export.feedback.versions import Difference, Estimate

app = new_app()

_TITLES = ("version", "users", "impressions", "click rate (95%)", "calibration (95%)")


@app.command()
def compare(
    folders: options.LogDirs,
    window: options.Window = "30m",
    since: options.Since = None,
    until: options.Until = None,
    as_json: options.AsJson = False,
) -> None:
    """Give each version's click rate and calibration. The intervals count users, not rows."""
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
    table = Table(*(Column(title, justify="right") for title in _TITLES), box=None, pad_edge=False)
    for each in found:
        counts = (f"{each.users:,}", f"{each.impressions:,}")
        rates = (_shown(each.click_rate, ".2%"), _shown(each.calibration, ".2f"))
        table.add_row(str(each.version), *counts, *rates)
    Console(width=120).print(table)
    for each in found:
        if each.difference:
            typer.echo(_verdict(each.version, each.difference))


def _shown(estimate: "Estimate | None", form: str) -> str:
    if estimate is None:
        return "-"
    if estimate.low is None:
        return f"{estimate.value:{form}} (too few users)"
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


def _verdict(version: int, difference: "Difference") -> str:
    change = difference.click_rate
    verdict = "no clear difference"
    if change.low is not None and change.high is not None:
        verdict = "better" if change.low > 0 else "worse" if change.high < 0 else verdict
    return (
        f"Version {version} minus version {difference.baseline}, while both were served: "
        f"{_shown(change, '+.2%')}, {verdict}."
    )
