from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from widerank.commands import new_app
from widerank.errors import InputError
from widerank.paths import BucketPath, location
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
    from widerank_export.formats.drafts import uploading
    from widerank_export.formats.permissions import limit_readers
    from widerank_export.graph.plain import write_plain

    repository = Repository(models)
    chosen = repository.open(version)
    if chosen.signals:
        raise InputError(
            f"version {chosen.number} needs signals, which another server cannot derive; "
            "train one with --no-signals"
        )
    plain = location(plain)
    with uploading(plain) if isinstance(plain, BucketPath) else nullcontext(plain) as file:
        description = write_plain(chosen, file)
        # The description lists users' ids, and the graph has their embeddings.
        for written in filter(Path.exists, (file, description, file.with_suffix(".weights"))):
            limit_readers(written, [repository.root])
    typer.echo(f"Wrote {plain} and {plain.with_name(description.name)}")
