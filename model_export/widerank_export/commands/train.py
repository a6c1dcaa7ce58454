from typing import Annotated, Any

import typer

from widerank.commands import new_app
from widerank.commands.wait import DEFAULT_SECONDS, Servers, Wait, WaitSeconds
from widerank.repository.repository import Repository
from widerank_export.commands import collect_rarely, options
from widerank_export.commands.options import option
from widerank_export.models.settings import ModelName

app = new_app()


Model = Annotated[str | None, option("--model", "NAME", f"One of {', '.join(ModelName)}.")]
Hidden = Annotated[str | None, option("--hidden", "N,N", "The widths of the deep part's layers.")]
Dim = Annotated[int | None, option("--embedding-dim", "N", "The length of each embedding.")]
Epochs = Annotated[int | None, option("--epochs", "N", "The most passes over the log.")]
Seed = Annotated[int | None, option("--seed", "N", "The same seed gives the same model.")]
NegativeRate = Annotated[
    float | None, option("--negative-rate", "SHARE", "Train on this share of the negative rows.")
]
WarmStart = Annotated[bool, option("--warm-start", None, "Start from the live version.")]
Device = Annotated[
    str, option("--device", "auto|cpu|cuda", "auto uses a GPU if one works. cuda:1 names one.")
]


@app.command()
@options.taking(options.DATA)
def train(
    logs: options.Logs,
    out: options.Out,
    config: options.ConfigFile = None,
    model: Model = None,
    hidden: Hidden = None,
    embedding_dim: Dim = None,
    epochs: Epochs = None,
    seed: Seed = None,
    precision: options.Precision = None,
    negative_rate: NegativeRate = None,
    warm_start: WarmStart = False,
    hold: options.Hold = False,
    device: Device = "auto",
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
    **data_options: Any,
) -> None:
    """Train a model on a log and add it to a repository.

    If the gate cannot vouch for it, it is held back and the exit status is 3.
    An interrupted run resumes when the same command is given again.
    """
    given: dict[str, Any] = locals() | {"warm_start": warm_start or None}
    given |= given.pop("data_options")
    servers = Servers(given.pop("wait"), given.pop("wait_s"))
    if config is None and options.CONFIG.is_file():
        typer.echo(f"{options.CONFIG} is not used; to use it, pass it as --config.", err=True)
    collect_rarely()
    from widerank_export.release import run

    outcome = run.train(**given)
    if outcome.held_back:
        raise typer.Exit(options.HELD_BACK)
    if outcome.live:
        servers.wait_for(Repository(out))
