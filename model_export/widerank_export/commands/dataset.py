import os
from pathlib import Path
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank.paths import location
from widerank_export.commands import options
from widerank_export.messages import printable

app = new_app()


@app.command()
def dataset(
    folders: options.LogDirs,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .parquet, .csv, .tsv or .jsonl file.")
    ],
    window: options.Window = "30m",
    since: options.Since = None,
    until: options.Until = None,
    label: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="The first head's column. Default: label, if it is alone."
        ),
    ] = None,
) -> None:
    """Join impressions with their feedback, as a log that `train` takes as it is."""
    from widerank_export.feedback.dataset import Dataset
    from widerank_export.feedback.join import Join
    from widerank_export.feedback.period import Period
    from widerank_export.formats.output import output_format

    out = location(out)
    output_format(out)  # A bad name is refused before the logs are read.
    os.umask(0o077)  # The rows are users' data.
    join = Join(folders, Period.of(window, since, until))
    rows = Dataset(join, label)
    rows.write(out)
    typer.echo(f"Wrote {join.rows:,} rows to {out}; {printable(rows.outcome())}.")
    for note in join.notes():
        typer.echo(note)
    typer.echo(f"To train on them: {printable(rows.train_command(out))}")
