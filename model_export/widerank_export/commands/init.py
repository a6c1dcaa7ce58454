import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from widerank.buckets import read_text
from widerank.commands import new_app
from widerank.errors import InputError
from widerank.paths import location
from widerank_export.commands import options
from widerank_export.messages import printable

app = new_app()


@app.command()
@options.taking(options.DATA)
def init(
    logs: options.Logs,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The config to write.")
    ] = options.CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    config: options.ConfigFile = None,
    **data_options: Any,
) -> None:
    """Infer a log's features and write them as a config to edit."""
    from widerank.scratch import scratch_folder
    from widerank_export.dataset.prepare import prepare
    from widerank_export.dataset.summary import print_summary
    from widerank_export.dataset.template import render
    from widerank_export.formats.drafts import draft_of, refuse_overwriting
    from widerank_export.schema.config import load_config

    settings = load_config(config, **data_options)
    logs, out = list(map(location, logs)), location(out)
    refuse_overwriting(out, settings.data.files(logs))
    with scratch_folder() as scratch:
        data = prepare(logs, settings.data, scratch)
        print_summary(data, Console())
        text = render(data, settings, out.parent)
    if not force and _holds_other_text(out, text):
        raise InputError(f"{out} exists and may hold edits; choose another --out, or pass --force")
    with draft_of(out) as draft:
        draft.write_bytes(text.encode())
    command = shlex.join(map(str, ["widerank", "train", *logs, "--config", out, "--out", "models"]))
    typer.echo(printable(f"Wrote {out}. Edit it if need be, then run: {command}"))


def _holds_other_text(path: Path, text: str) -> bool:
    try:
        return read_text(path) != text
    except UnicodeDecodeError:
        return True
    except (FileNotFoundError, IsADirectoryError):
        return False
