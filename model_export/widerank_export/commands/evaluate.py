import json
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank_export.commands import options
from widerank_export.messages import printable
from widerank_export.metrics import Metrics

app = new_app()

Label = Annotated[str | None, options.option("--label", "COL", "If not the first one in training.")]
Group = Annotated[
    str | None, options.option("--group", "COL", "Which rows were one list, if not as in training.")
]
By = Annotated[str | None, options.option("--by", "COL", "Also measure each value of this column.")]

_PREFIXES = {"all": "", "new users": "new_users_", "new items": "new_items_"}
_METRICS = ("rows", "auc", "logloss", "spearman", "deviance", "gauc", "ndcg@10", "calibration")
_LIST_METRICS = ("list_auc", "list_ndcg@10")


@app.command()
@options.taking(options.READING)
def evaluate(
    models: options.Models,
    logs: options.Logs,
    as_json: options.AsJson = False,
    version: options.VersionNumber = None,
    label: Label = None,
    positive: options.Positive = None,
    group: Group = None,
    by: By = None,
    replay: options.Replay = False,
    **reading: str | None,
) -> None:
    """Measure the served model on a log. Labels are read as they were in training."""
    from widerank.repository.repository import Repository
    from widerank.signals.replay import LIVE_DELAY
    from widerank_export.evaluation.evaluate import evaluate as measure
    from widerank_export.evaluation.logs import absence_notes, open_logs
    from widerank_export.formats.reading import Reading

    opened = Repository(models).open(version)
    sources = open_logs(logs, opened.encoder.spec, Reading.of(**reading))
    result = measure(
        opened,
        sources,
        label=label,
        positive=positive,
        group=group,
        by=by,
        delay=LIVE_DELAY if replay else None,
    )
    for note in (*absence_notes(sources, opened.encoder.spec), *result.notes):
        typer.echo(printable(note), err=True)
    several = len(opened.encoder.spec.heads) > 1
    if as_json:
        heads = {
            name: {**metrics, "by": result.head_slices[name]} if by else metrics
            for name, metrics in result.heads.items()
        }
        first, *_ = heads.values()
        typer.echo(json.dumps({**first, "heads": heads} if several else first))
        return
    for place, (name, metrics) in enumerate(result.heads.items()):
        if several:
            typer.echo("\n" * bool(place) + printable(name))
        _print_head(f"version {opened.number}", metrics, by, result.head_slices[name])


def _print_head(title: str, metrics: Metrics, by: str | None, slices: dict[str, Metrics]) -> None:
    names = [name for name in _METRICS if name in metrics]
    names += [name for name in _LIST_METRICS if metrics[name] is not None]
    parts = {part: prefix for part, prefix in _PREFIXES.items() if metrics.get(f"{prefix}rows")}
    rows = [[name, *(_shown(metrics.get(p + name)) for p in parts.values())] for name in names]
    _print_table([[title, *parts], *rows])
    if by:
        rows = [
            [printable(value) or "(missing)", *(_shown(figures[name]) for name in names)]
            for value, figures in slices.items()
        ]
        typer.echo()
        _print_table([[by, *names], *rows])


def _print_table(rows: list[list[str]]) -> None:
    first, *widths = (max(11, *map(len, column)) + 1 for column in zip(*rows, strict=True))
    for title, *cells in rows:
        typer.echo(title.ljust(first) + "".join(map(str.rjust, cells, widths)))


def _shown(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
