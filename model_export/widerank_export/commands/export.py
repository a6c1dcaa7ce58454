from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False)


@app.command()
def export(
    models: Annotated[Path, typer.Argument(help="A model repository.")],
    plain: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    version: Annotated[int | None, typer.Option(help="By default, the live one.")] = None,
) -> None:
    """Write a version as one ordinary ONNX graph, with its vocabularies and edges as JSON."""
    from widerank.repository.repository import Repository
    from widerank_export.graph.plain import write_plain

    description = write_plain(Repository(models).open(version), plain)
    typer.echo(f"Wrote {plain} and {description}")
