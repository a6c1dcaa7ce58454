"""`widerank dataset`: from a server's logs to a training log."""

import os
from pathlib import Path
from typing import Annotated

import typer

from widerank_export.feedback.period import Folders, Period, Since, Until, Window

app = typer.Typer(add_completion=False)


@app.command()
def dataset(
    folders: Folders,
    out: Annotated[Path, typer.Option(help="A .parquet, .csv, .tsv or .jsonl file.")],
    window: Window = "30m",
    since: Since = None,
    until: Until = None,
    label: Annotated[str, typer.Option(help="The name of the label's column.")] = "label",
) -> None:
    """Join impressions with their feedback, as a log that `train` takes as it is."""
    from widerank_export.data.files import Format
    from widerank_export.data.summary import printable
    from widerank_export.feedback.dataset import Dataset
    from widerank_export.feedback.join import Join

    Format.of(out)  # A bad name is refused before the logs are read.
    os.umask(0o077)  # The rows are users' data.
    join = Join(folders, Period.of(window, since, until))
    rows = Dataset(join, label)
    rows.write(out)
    typer.echo(f"Wrote {join.rows:,} rows to {out}; {rows.positives:,} have the label 1.")
    for note in join.notes():
        typer.echo(note)
    typer.echo(f"To train on them: {printable(rows.train_command(out))}")
