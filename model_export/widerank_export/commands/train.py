"""`widerank train`: train a model on a log and add it to a repository."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from widerank_export.commands import options
from widerank_export.models.settings import ModelName

HELD_BACK = 3

app = typer.Typer(add_completion=False)


def _model(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Model")


Out = Annotated[Path, typer.Option(metavar="MODELS", help="The repository to add a version to.")]
Model = Annotated[str | None, _model("--model", "NAME", f"One of {', '.join(ModelName)}.")]
Hidden = Annotated[str | None, _model("--hidden", "N,N", "The widths of the deep part's layers.")]
Dim = Annotated[int | None, _model("--embedding-dim", "N", "The length of each embedding.")]
Epochs = Annotated[int | None, _model("--epochs", "N", "The most passes over the log.")]
Seed = Annotated[int | None, _model("--seed", "N", "The same seed gives the same model.")]
Precision = Annotated[
    str | None, _model("--precision", "auto|fp32|int8", "auto serves int8 if it is as accurate.")
]
NegativeRate = Annotated[
    float | None, _model("--negative-rate", "SHARE", "Train on this share of the negative rows.")
]
WarmStart = Annotated[bool, _model("--warm-start", None, "Start from the live version.")]


@app.command()
def train(
    logs: options.Logs,
    out: Out,
    config: options.ConfigFile = None,
    label: options.Label = None,
    positive: options.Positive = None,
    users: options.Users = None,
    items: options.Items = None,
    valid: options.Valid = None,
    user_id: options.UserId = None,
    item_id: options.ItemId = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    weight: options.Weight = None,
    position: options.Position = None,
    ignore: options.Ignore = None,
    model: Model = None,
    hidden: Hidden = None,
    embedding_dim: Dim = None,
    epochs: Epochs = None,
    seed: Seed = None,
    precision: Precision = None,
    negative_rate: NegativeRate = None,
    warm_start: WarmStart = False,
) -> None:
    """Train a model on a log and add it to a repository.

    It goes live unless it is clearly worse than the live version; then the exit status is 3.
    An interrupted run resumes when the same command is given again.
    """
    given: dict[str, Any] = locals() | {"warm_start": warm_start or None}
    from widerank_export.training import run

    # As an exception, so that scratch files and the draft are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not run.train(**given).live:
        raise typer.Exit(HELD_BACK)
