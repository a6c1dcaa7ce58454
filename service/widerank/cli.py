"""The `widerank` command. A subcommand's module is imported only when it is asked for."""

import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from widerank.errors import WiderankError

_TRAINING = "widerank_export.commands"
_SERVING = "widerank.commands"
_TRAIN_EXTRA = {"onnx", "onnx_ir", "onnxscript", "polars", "tomli_w", "torch"}

# Each name is a module of its package that has a Typer called `app`.
_COMMANDS = {
    "demo": (_TRAINING, "Train on a synthetic app-store log and serve the model."),
    "init": (_TRAINING, "Infer a log's features and write them as a config to edit."),
    "train": (_TRAINING, "Train a model on a log and add it to a repository."),
    "evaluate": (_TRAINING, "Measure the served model on a log."),
    "score": (_TRAINING, "Add the served model's score to each row of a log."),
    "export": (_TRAINING, "Write a version as one ordinary ONNX graph."),
    "dataset": (_TRAINING, "Join a server's impressions and feedback into a training log."),
    "compare": (_TRAINING, "Give each served version's click rate and calibration."),
    "serve": (_SERVING, "Serve a repository over HTTP."),
    "models": (_SERVING, "List, promote, roll back, canary, shadow and prune versions."),
    "features": (_TRAINING, "Store users' and items' live features in Redis."),
}


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Only the name and the summary, which is all that `--help` lists."""
        if cmd_name not in _COMMANDS:
            return None
        return TyperCommand(cmd_name, help=_COMMANDS[cmd_name][1])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        module = import_module(f"{_COMMANDS[str(name)][0]}.{name}")
        return name, typer.main.get_command(module.app), rest


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


@app.callback()
def _widerank() -> None:
    """Click log in, ranked candidates out."""


def main() -> None:
    try:
        app()
    except (WiderankError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        sys.exit(
            f"error: this command needs {error.name}, which is part of the `train` extra; "
            "in widerank's source folder, run: pip install '.[train]'"
        )
