"""The `widerank` command. A subcommand's module is imported only when it is asked for."""

import signal
import sys
import threading
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from widerank.commands import new_app
from widerank.commands.options import with_repeats_merged
from widerank.errors import WiderankError, how_to_install

_TRAINING = "widerank_export.commands"
_SERVING = "widerank.commands"
_TRAIN_EXTRA = {
    "fastexcel",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "polars",
    "pyarrow",
    "tomli_w",
    "torch",
}

# Each name is a module of its package that has a Typer called `app`.
_COMMANDS = {
    "demo": (_TRAINING, "Train on a synthetic app-store log and serve the model."),
    "init": (_TRAINING, "Infer a log's features and write them as a config to edit."),
    "train": (_TRAINING, "Train a model on a log and add it to a repository."),
    "import": (_TRAINING, "Add a model that was trained elsewhere, as an ONNX file."),
    "evaluate": (_TRAINING, "Measure the served model on a log."),
    "score": (_TRAINING, "Add the served model's score to each row of a log."),
    "export": (_TRAINING, "Write a version as one ordinary ONNX graph."),
    "dataset": (_TRAINING, "Join a server's impressions and feedback into a training log."),
    "compare": (_TRAINING, "Give each served version's click rate and calibration."),
    "serve": (_SERVING, "Serve a repository over HTTP."),
    "models": (_SERVING, "List, promote, roll back, canary, shadow and prune versions."),
    "features": (_TRAINING, "Store users' and items' live features in Redis."),
    "forget": (_TRAINING, "Erase users from Redis, the logs and the served versions."),
}


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Only names and summaries, which is all that `--help` lists.
        for name, (_, summary) in _COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        module = import_module(f"{_COMMANDS[str(name)][0]}.{name}")
        command = typer.main.get_command(module.app)
        return name, command, with_repeats_merged(command, rest)


app = new_app(cls=_Commands, no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"widerank {version('widerank')}")
        raise typer.Exit


@app.callback()
def _widerank(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show widerank's version.")
    ] = False,
) -> None:
    """Click log in, ranked candidates out."""
    if context.invoked_subcommand != "serve":  # A server drains instead.
        exit_on_sigterm()


def exit_on_sigterm() -> None:
    """Exit by an exception, so that scratch files and drafts are removed."""
    status, report = 128 + signal.SIGTERM, sys.unraisablehook

    def retry(ignored: "sys.UnraisableHookArgs") -> None:
        # Python ignores an exception in a finaliser, so a signal that lands in one is sent again.
        if isinstance(ignored.exc_value, SystemExit) and ignored.exc_value.code == status:
            target = threading.main_thread().ident, signal.SIGTERM
            threading.Timer(0.01, signal.pthread_kill, target).start()
        else:
            report(ignored)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(status))
    sys.unraisablehook = retry


def main() -> None:
    try:
        app()
    except WiderankError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"error: {cause}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        sys.exit(
            f"error: this command needs {error.name}, which is part of the `train` extra; "
            f"{how_to_install('train')}"
        )
    except BaseException as error:
        # Each library written in Rust has its own class of this name, and none is an `Exception`.
        if type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0]
        sys.exit(f"error: a library failed on this input ({cause}); try it in another format")
