import json
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank_export.commands import options

app = new_app()

Label = Annotated[str | None, options.option("--label", "COL", "If not the one in training.")]

_GROUPS = {"all": "", "new users": "new_users_", "new items": "new_items_"}
_METRICS = ("rows", "auc", "logloss", "gauc", "ndcg@10", "calibration")


@app.command()
def evaluate(
    models: options.Models,
    logs: options.Logs,
    as_json: options.AsJson = False,
    version: options.VersionNumber = None,
    label: Label = None,
    positive: options.Positive = None,
) -> None:
    """Measure the served model on a log. Labels are read as they were in training."""
    from widerank.repository.repository import Repository
    from widerank_export.evaluation.evaluate import evaluate as measure
    from widerank_export.evaluation.logs import absence_notes, open_logs

    opened = Repository(models).open(version)
    sources = open_logs(logs, opened.encoder.spec)
    metrics = measure(opened, sources, positive, label)
    for note in absence_notes(sources, opened.encoder.spec):
        typer.echo(note, err=True)
    if as_json:
        typer.echo(json.dumps(metrics))
        return
    groups = {title: prefix for title, prefix in _GROUPS.items() if metrics.get(f"{prefix}rows")}
    typer.echo(f"{f'version {opened.number}':<12}" + "".join(f"{title:>12}" for title in groups))
    for name in _METRICS:
        values = (_shown(metrics.get(prefix + name)) for prefix in groups.values())
        typer.echo(f"{name:<12}" + "".join(f"{value:>12}" for value in values))


def _shown(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
