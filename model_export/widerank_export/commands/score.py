from pathlib import Path
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank.paths import location
from widerank_export.commands import options
from widerank_export.messages import printable

app = new_app()


@app.command()
@options.taking(options.READING)
def score(
    models: options.Models,
    logs: options.Logs,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write; the extension sets the format.")
    ],
    column: Annotated[str, typer.Option(metavar="NAME", help="The new column's name.")] = "score",
    version: options.VersionNumber = None,
    replay: options.Replay = False,
    **reading: str | None,
) -> None:
    """Write the log's rows, in order, with the served model's score for each."""
    from widerank.repository.repository import Repository
    from widerank.signals.replay import LIVE_DELAY
    from widerank_export.evaluation.logs import absence_notes, open_logs
    from widerank_export.evaluation.score import score as write_scores
    from widerank_export.formats.reading import Reading

    out = location(out)
    opened = Repository(models).open(version)
    sources = open_logs(logs, opened.encoder.spec, Reading.of(**reading))
    rows, notes = write_scores(opened, sources, out, column, LIVE_DELAY if replay else None)
    for note in (*absence_notes(sources, opened.encoder.spec), *notes):
        typer.echo(printable(note), err=True)
    typer.echo(f"Wrote {rows:,} rows to {out}, scored by version {opened.number}.")
