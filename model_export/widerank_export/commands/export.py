from pathlib import Path
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank.errors import InputError
from widerank.paths import local_path
from widerank_export.commands import options

app = new_app()


@app.command()
def export(
    models: options.Models,
    plain: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")],
    version: options.VersionNumber = None,
) -> None:
    """Write a version as one ordinary ONNX graph, with its vocabularies and edges as JSON."""
    from widerank.repository.repository import Repository
    from widerank_export.graph.plain import write_plain

    chosen = Repository(models).open(version)
    if chosen.signals:
        raise InputError(
            f"version {chosen.number} needs signals, which another server cannot derive; "
            "train one with --no-signals"
        )
    description = write_plain(chosen, local_path(plain))
    typer.echo(f"Wrote {plain} and {description}")
