# ruff: noqa: N999  A command's module has the command's name.
from pathlib import Path
from typing import Annotated, Any

import typer

from widerank.commands import new_app
from widerank.commands.wait import DEFAULT_SECONDS, Servers, Wait, WaitSeconds
from widerank.repository.repository import Repository
from widerank_export.commands import collect_rarely, options
from widerank_export.commands.options import option, text

app = new_app()

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")]
Sample = Annotated[
    list[Path],
    typer.Argument(
        metavar="SAMPLE", help="Raw rows, with a column for each of the model's inputs."
    ),
]

_SHARED = ("positive", "users", "items", "user_columns", "item_columns", "user_id", "item_id")
_OPTIONS = {
    "label": text("--label", "COL,COL", "The outcome that each head predicts, to judge it by."),
    "vocabularies": Annotated[
        Path | None, option("--vocabularies", "FILE", 'JSON: {"column": {"value": index}}.')
    ],
    "unknown": Annotated[
        int | None, option("--unknown", "N", "The index of an unknown value; 0 if it is free.")
    ],
    "inputs": text("--inputs", "COL,COL", "The inputs' columns in order; a list's is COL:LENGTH."),
    "heads": text("--heads", "NAME,NAME", "Names for the scores, with no --label; - drops one."),
    "scores": text("--scores", "KIND,KIND", "What each head is: probability, logit or raw."),
    "padding": text("--padding", "left|right", "The end at which short lists are padded."),
    "pad_index": Annotated[
        int | None, option("--pad-index", "N", "What lists are padded with, if not 0.")
    ],
    "list_length": Annotated[
        int | None, option("--list-length", "N", "For open lengths, if not the sample's longest.")
    ],
    **{name: options.DATA[name] for name in _SHARED},
    **options.READING,
}


@app.command("import")
@options.taking(_OPTIONS)
def import_(
    model: Model,
    sample: Sample,
    out: options.Out,
    precision: options.Precision = None,
    hold: options.Hold = False,
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
    **given: Any,
) -> None:
    """Add a model that was trained elsewhere to a repository, split and compressed.

    If the gate cannot vouch for it, it is held back and the exit status is 3.
    """
    servers = Servers(wait, wait_s)
    collect_rarely()
    from widerank_export.release.imports import import_model

    outcome = import_model(model, sample, out, precision=precision, hold=hold, **given)
    if outcome.held_back:
        raise typer.Exit(options.HELD_BACK)
    if outcome.live:
        servers.wait_for(Repository(out))
